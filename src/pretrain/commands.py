"""One function per command: compose the settings, then import what does the work."""

from argparse import Namespace

from pretrain.compose import CONFIGS, Composer, to_yaml
from pretrain.studies.arms import compose_study, with_lists


def run(options: Namespace) -> int:
    composer = _composer(options)
    if options.cfg:
        return _show(composer, options.overrides)
    if options.multirun:
        from pretrain.studies.grid import run_grid

        return run_grid(composer, options.overrides)
    config = composer.run(options.overrides)
    from pretrain.studies.run import run_once

    run_once(config)
    return 0


def compare(options: Namespace) -> int:
    composer, overrides = _composer(options), with_lists(options.overrides)
    if options.cfg:
        return _show(composer, overrides)
    study, arms = compose_study(composer, overrides)
    from pretrain.studies.compare import run_study

    return run_study(study, arms)


def _composer(options: Namespace) -> Composer:
    return Composer(options.config or CONFIGS / f"{options.command}.yaml", options.config_dir)


def _show(composer: Composer, overrides: list[str]) -> int:
    print(to_yaml(composer.values(overrides)), end="")
    return 0
