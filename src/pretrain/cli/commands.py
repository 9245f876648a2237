"""One function for each command: call the library, and print what comes back."""

import shlex
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pretrain import api
from pretrain.cli.terminal import Terminal
from pretrain.config.compose import CONFIGS, Composer, from_yaml, to_yaml
from pretrain.config.request import Request
from pretrain.config.space import split_space
from pretrain.config.study import WorkersConfig
from pretrain.config.use import UseConfig
from pretrain.errors import UserError, say


def dispatch(options: Namespace) -> int:
    """Carry out a parsed command line, and return its exit status."""
    if options.command == "report":
        return _report(options)
    if options.command not in ("run", "compare", "sweep"):
        return _use(options)
    if options.cfg:
        return _show_settings(options)
    if options.multirun:
        return _grid(options)
    terminal = Terminal()
    call = {"overrides": options.overrides, "config": options.config, "frontend": terminal}
    result = getattr(api, options.command)(config_dir=options.config_dir, **call)
    return {"run": _show_run, "compare": _show_comparison, "sweep": _show_sweep}[options.command](
        result, terminal, options
    )


def _show_run(result: Any, terminal: Terminal, options: Namespace) -> int:
    from pretrain.cli import console

    console.show_run(result.record, result.config.score_on)
    _show_files(result, terminal, result.record.notes)
    return 0


def _show_comparison(result: Any, terminal: Terminal, options: Namespace) -> int:
    from pretrain.cli import console

    record = result.record
    console.show_comparison(record)
    console.show_blocks(result.blocks)
    _show_files(result, terminal, record.remarks())
    if record.chosen:
        say("To predict with the chosen model, give any file of rows as data.path:")
        say(f"  {_predict_command(result, options)}")
    return 1 if record.failed else 0


def _show_sweep(result: Any, terminal: Terminal, options: Namespace) -> int:
    from pretrain.cli import console

    sweep = result.record
    console.show_sweep(sweep.trials, sweep.winner, sweep.about)
    console.show_blocks(sweep.blocks)
    _show_files(result, terminal, (trial["problem"] for trial in sweep.trials))
    return 0


def _show_files(result: Any, terminal: Terminal, told: Iterable[str]) -> None:
    """`told` are the problems that have been printed already."""
    terminal.warned.update(filter(None, told))
    terminal.warn(result.warnings)
    say(f"Saved in {result.folder}")
    if result.report:
        say(f"Report: {result.report}")


def _predict_command(result: Any, options: Namespace) -> str:
    """It runs as printed, on the user's own file, whose unlabelled rows may be the new ones."""
    arguments = [f"--config-dir={folder}" for folder in options.config_dir]
    arguments += [f"model={result.folder}", f"data.path={result.config.data.path or 'NEW_ROWS'}"]
    modules = _own_modules(result.folder)
    if modules:
        arguments.append(f"imports=[{','.join(modules)}]")
    return shlex.join(["pretrain", "predict", *arguments])


def _own_modules(study: Path) -> list[str]:
    """The user's modules that the chosen model needs, and that `predict` must be told to trust."""
    from pretrain.storage.run_folder import BEST, CONFIG

    # An average has a config for each of its members.
    configs = map(from_yaml, (study / BEST).rglob(CONFIG))
    classes = [name for c in configs for name in (c["family"]["_target_"], c["net"]["block"])]
    modules = {name.rpartition(".")[0] for name in classes}
    return sorted(name for name in modules if name and not name.startswith("pretrain."))


def _request(options: Namespace) -> Request:
    return Request.of(options.command, options.overrides, options.config, options.config_dir)


def _show_settings(options: Namespace) -> int:
    request = _request(options)
    if options.command == "run":
        print(to_yaml(request.composer.values(request.overrides)), end="")
        return 0
    fixed, typed_space = split_space(request.overrides)
    values, search = request.composer.values_and_search(fixed)
    search = {key: dimension.expression for key, dimension in typed_space.items()} or search
    print(to_yaml(values | {"search": search}), end="")
    return 0


def _grid(options: Namespace) -> int:
    request = _request(options)
    placing = request.worker_overrides
    grid = request.composer.grid([o for o in request.overrides if o not in placing])
    if grid.launcher and placing:
        raise UserError(f"{placing[0]} does not go with hydra/launcher; use hydra.launcher keys")
    # One at a time unless told otherwise, so that a job has the threads of the same run alone.
    default = [] if "launcher=slurm" in placing else ["workers=1"]
    where = WorkersConfig.parse(Composer(CONFIGS / "workers.yaml").values([*default, *placing]))

    from pretrain.cli import console
    from pretrain.studies.grid import run_grid

    terminal = Terminal()
    folder, rows, blocks = run_grid(request.composer, grid, where, request.keys, terminal)
    console.show_grid(rows)
    console.show_blocks(blocks)
    say(f"Saved in {folder}")
    if grid.values[0].get("report", True):
        terminal.warned.update(row["problem"] for row in rows if row.get("problem"))
        _write_report(folder, terminal, [])
    statuses = {row["status"] for row in rows}
    if "failed" in statuses:
        return 1
    return 2 if "refused" in statuses else 0


def _report(options: Namespace) -> int:
    named = [argument for argument in options.overrides if argument.startswith("imports=")]
    imports = [name for text in named for name in text.partition("=")[2].strip("[]").split(",")]
    paths = [argument for argument in options.overrides if argument not in named]
    if len(paths) != 1:
        raise UserError("report takes one folder, as in: pretrain report outputs/houses")
    folder = Path(paths[0]).expanduser().absolute()
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; give the out of an earlier command")
    Composer(CONFIGS / "use.yaml", options.config_dir).extend_path()
    _write_report(folder, Terminal(), imports)
    return 0


def _write_report(folder: Path, terminal: Terminal, imports: list[str]) -> None:
    from pretrain.reports.page import PAGE, write_report

    terminal.warn(write_report(folder, None, imports))
    say(f"Report: {folder / PAGE}")


def _use(options: Namespace) -> int:
    composer = Composer(options.config or CONFIGS / "use.yaml", options.config_dir)
    values = composer.values(options.overrides)
    if options.cfg:
        print(to_yaml(values), end="")
        return 0
    if not values["model"]:
        raise UserError(f"{options.command} needs model=RUN, the folder of a finished run")
    config = UseConfig.parse(values)

    from pretrain.cli.use import use

    use(options.command, config)
    return 0
