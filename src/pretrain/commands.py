"""One function per kind of command: compose the settings, then import what does the work."""

from argparse import Namespace

from pretrain.compose import CONFIGS, Composer, key_of, to_yaml
from pretrain.config import UseConfig
from pretrain.errors import UserError
from pretrain.studies.arms import compose_study, with_lists


def dispatch(options: Namespace) -> int:
    command, overrides = options.command, options.overrides
    primary = CONFIGS / f"{command if command in ('run', 'compare') else 'use'}.yaml"
    composer = Composer(options.config or primary, options.config_dir)
    keys = set(map(key_of, overrides))
    if command == "compare":
        overrides = with_lists(overrides)
    elif (
        command == "run"
        and "init" in keys
        and not (options.config or keys & {"family", "stages", "experiment"})
    ):
        # The stack is pretrained already, so unless told otherwise it is only fine-tuned.
        overrides = ["family=none", *overrides]

    if options.cfg:
        print(to_yaml(composer.values(overrides)), end="")
        return 0
    if command == "compare":
        return _compare(composer, overrides)
    if options.multirun:
        from pretrain.studies.grid import run_grid

        return run_grid(composer, overrides)
    _run(composer, overrides) if command == "run" else _use(command, composer, overrides)
    return 0


def _compare(composer: Composer, overrides: list[str]) -> int:
    study, arms = compose_study(composer, overrides)
    from pretrain.studies.compare import run_study

    return run_study(study, arms)


def _run(composer: Composer, overrides: list[str]) -> None:
    config = composer.run(overrides)
    from pretrain.studies.single import run_once

    run_once(config)


def _use(command: str, composer: Composer, overrides: list[str]) -> None:
    values = composer.values(overrides)
    if not values["model"]:
        raise UserError(f"{command} needs model=RUN, the folder of a finished run")
    config = UseConfig.parse(values)
    from pretrain.saved.use import use

    use(command, config)
