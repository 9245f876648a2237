"""One function per kind of command: compose the settings, then import what does the work."""

import gc
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pretrain.config.compose import CONFIGS, Composer, key_of, to_yaml
from pretrain.config.recipes import one_arm
from pretrain.config.space import compose_sweep, split_space
from pretrain.config.study import SweepConfig, WorkersConfig
from pretrain.config.use import UseConfig
from pretrain.errors import UserError
from pretrain.studies.arms import compose_study, with_lists


def dispatch(options: Namespace) -> int:
    command, overrides = options.command, options.overrides
    primary = CONFIGS / f"{command if command in ('run', 'compare', 'sweep') else 'use'}.yaml"
    composer = Composer(options.config or primary, options.config_dir)
    keys = set(map(key_of, overrides))
    if command == "report":
        return _report(composer, overrides)
    if command == "compare":
        overrides = with_lists(overrides)
    elif (
        command in ("run", "sweep")
        and "init" in keys
        and not (options.config or keys & {"family", "stages", "experiment"})
    ):
        # The stack is pretrained already, so unless told otherwise it is only fine-tuned.
        overrides = ["family=none", *overrides]
    if options.config and command == "run":
        # A saved config may be older than a key. The schema still refuses an unknown one.
        overrides = [o if _is_group(o) or o[:1] in "+~" else f"++{o}" for o in overrides]
    typed = overrides
    if command in ("run", "sweep"):
        overrides = one_arm(composer, typed, SweepConfig.model_fields if command == "sweep" else ())

    if options.cfg:
        return _show(composer, overrides, searches=command in ("compare", "sweep"))
    if command == "compare":
        return _compare(composer, overrides)
    if command == "sweep":
        return _sweep(composer, overrides, typed, options.config)
    if options.multirun:
        return _grid(composer, overrides)
    _run(composer, overrides) if command == "run" else _use(command, composer, overrides)
    return 0


@contextmanager
def _importing() -> Iterator[None]:
    """torch's modules live until exit, so searching them for garbage again and again is wasted."""
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            gc.freeze()
        gc.enable()


def _is_group(override: str) -> bool:
    return (CONFIGS / key_of(override)).is_dir() or override.startswith(("hydra", "arm="))


def _sets(override: str, section: type[WorkersConfig]) -> bool:
    return key_of(override).split(".")[0] in section.model_fields


def _show(composer: Composer, overrides: list[str], searches: bool) -> int:
    fixed, own = split_space(overrides) if searches else (overrides, {})
    values, search = composer.values_and_search(fixed)
    search = {key: dimension.expression for key, dimension in own.items()} or search
    print(to_yaml(values | {"search": search} if searches else values), end="")
    return 0


def _compare(composer: Composer, overrides: list[str]) -> int:
    study, arms = compose_study(composer, overrides)
    with _importing():
        from pretrain.studies.compare import run_study

    return run_study(study, arms)


def _sweep(composer: Composer, overrides: list[str], typed: list[str], file: Path | None) -> int:
    sweep, base, tunable = compose_sweep(composer, overrides)
    if file:
        raise UserError("sweep takes no --config; put the settings in an experiment file")
    command = ["pretrain", "run", *(f"--config-dir={folder}" for folder in composer.folders)]
    command += [
        override
        for override in split_space(typed)[0]
        if not (_sets(override, SweepConfig) or key_of(override) in ("out", "threads", "search"))
    ]
    with _importing():
        from pretrain.studies.sweep import run_sweep

    return run_sweep(sweep, base, tunable, command)


def _grid(composer: Composer, overrides: list[str]) -> int:
    placing = [override for override in overrides if _sets(override, WorkersConfig)]
    grid = composer.grid([override for override in overrides if override not in placing])
    if grid.launcher and placing:
        raise UserError(f"{placing[0]} does not go with hydra/launcher; use hydra.launcher keys")
    # One at a time unless told otherwise, so that a job has the threads of the same run alone.
    usual = [] if "launcher=slurm" in placing else ["workers=1"]
    where = WorkersConfig.parse(Composer(CONFIGS / "workers.yaml").values([*usual, *placing]))
    with _importing():
        from pretrain.studies.grid import run_grid

    return run_grid(composer, grid, where)


def _run(composer: Composer, overrides: list[str]) -> None:
    if placing := [override for override in overrides if _sets(override, WorkersConfig)]:
        raise UserError(f"{key_of(placing[0])} goes with run -m, compare and sweep")
    config = composer.run(overrides)
    with _importing():
        from pretrain.studies.single import run_once

    run_once(config)


def _report(composer: Composer, arguments: list[str]) -> int:
    named = [argument for argument in arguments if argument.startswith("imports=")]
    imports = [name for text in named for name in text.partition("=")[2].strip("[]").split(",")]
    if len(arguments := [argument for argument in arguments if argument not in named]) != 1:
        raise UserError("report takes one folder, as in: pretrain report outputs/houses")
    if not (folder := Path(arguments[0]).expanduser().absolute()).is_dir():
        raise UserError(f"{folder} is not a folder; give the out of an earlier command")
    composer.extend_path()
    with _importing():
        from pretrain.cli.console import show_report

    show_report(folder, imports=imports)
    return 0


def _use(command: str, composer: Composer, overrides: list[str]) -> None:
    values = composer.values(overrides)
    if not values["model"]:
        raise UserError(f"{command} needs model=RUN, the folder of a finished run")
    config = UseConfig.parse(values)
    with _importing():
        from pretrain.cli.use import use

    use(command, config)
