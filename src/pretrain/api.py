"""The Python interface, which the command line and the estimators call too.

Settings are composed first and torch is imported afterwards, so that a mistyped key fails at once.
"""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from pretrain.errors import Unfinished, UserError
from pretrain.studies.frontend import Frontend

if TYPE_CHECKING:
    from pretrain.config.request import Command, Request
    from pretrain.inference.model import Model
    from pretrain.results import ComparisonResult, RunResult, SweepResult

AnyPath = str | PathLike[str]
# Dotted keys with their values, or "key=value" as on the command line.
Overrides = Mapping[str, Any] | Sequence[str]


def compare(
    data: Any = None,
    *,
    target: str | None = None,
    overrides: Overrides = (),
    config_dir: AnyPath | Sequence[AnyPath] = (),
    config: AnyPath | None = None,
    frontend: Frontend | None = None,
    **keys: Any,
) -> "ComparisonResult":
    """Find out whether pretraining beats random initialisation on `data`.

    Args:
        data: A path, the name of a known set, a data frame, an array or tensor, a pair `(X, y)`,
            or a torch `Dataset`. A label that is None, NaN or blank marks an unlabelled row.
            By default, the digits.
        target: The column that holds the labels.
        overrides: Any keys, as in `{"net.widths": [256, 256]}`.
        config_dir: Folders with your own `family/`, `net/` or `experiment/` files.
        config: A YAML file to start from, in place of the defaults.
        frontend: What shows progress. The command line passes its own.
        **keys: Top-level keys, such as `families`, `labels`, `seeds` and `out`. A family or a
            `net` may be a class. Without `out`, nothing is left on disk.

    Returns:
        The `summary` table, the `verdict` in words, and the `best` model.

    Raises:
        ValueError: If the settings or the data are at fault.

    Example:
        >>> study = pretrain.compare((X, y), families=["dae", "embedding"])
        >>> study.best.predict(X_new)
    """
    from pretrain.studies.arms import ArmComposer

    with _scratch(frontend) as defaults:
        request, given = _request(
            "compare", data, target, overrides, config_dir, config, keys, defaults
        )
        composer = ArmComposer(request)
        with _importing_torch():
            from pretrain.results import ComparisonResult
            from pretrain.studies.compare import run_comparison
        finished = run_comparison(composer, request.keys, given, frontend or Frontend())
        return ComparisonResult(finished, composer.base, _is_kept(request, frontend))


def run(
    data: Any = None,
    *,
    target: str | None = None,
    overrides: Overrides = (),
    config_dir: AnyPath | Sequence[AnyPath] = (),
    config: AnyPath | None = None,
    frontend: Frontend | None = None,
    **keys: Any,
) -> "RunResult":
    """Train one model: pretrain it, fine-tune it on the labels, and score it on held-out rows.

    The arguments are those of `compare`, with keys such as `family`, `labels`, `seed` and `out`.
    `config` may be the config.yaml of an earlier run.

    Returns:
        The `test` scores and the trained `model`.

    Example:
        >>> result = pretrain.run(frame, target="price", family="dae")
        >>> result.test["rmse"]
    """
    request, given = _request("run", data, target, overrides, config_dir, config, keys, [])
    if request.worker_overrides:
        key = request.worker_overrides[0].partition("=")[0]
        raise UserError(f"{key} goes with run -m, compare and sweep")
    settings = request.composer.run(request.overrides)
    with _importing_torch():
        from pretrain.results import RunResult
        from pretrain.studies.single import run_in_folder, run_in_memory
    if _is_kept(request, frontend):
        finished = run_in_folder(settings, request.keys, given, frontend or Frontend())
    else:
        if not request.keys & {"cache", "cache_dir"}:
            settings = settings.but(cache=False)
        finished = run_in_memory(settings, given, Frontend())
    return RunResult(finished, settings)


def sweep(
    data: Any = None,
    *,
    target: str | None = None,
    overrides: Overrides = (),
    config_dir: AnyPath | Sequence[AnyPath] = (),
    config: AnyPath | None = None,
    frontend: Frontend | None = None,
    **keys: Any,
) -> "SweepResult":
    """Search one model's settings without the test rows, and train the winner.

    The arguments are those of `compare`, with keys such as `family`, `trials` and `out`. A range
    is given as text, as in `overrides={"family.noise": "interval(0.1, 0.6)"}`.

    Returns:
        The table of `trials`, the winning `settings`, and the `best` model.

    Example:
        >>> search = pretrain.sweep("houses.csv", target="price", trials=20)
        >>> search.settings
    """
    from pretrain.config.space import compose_sweep

    with _scratch(frontend) as defaults:
        request, given = _request(
            "sweep", data, target, overrides, config_dir, config, keys, defaults
        )
        study, base, tunable = compose_sweep(request.composer, request.overrides)
        with _importing_torch():
            from pretrain.results import SweepResult
            from pretrain.studies.sweep import run_sweep
        finished = run_sweep(request, study, base, tunable, given, frontend or Frontend())
        return SweepResult(finished, base, _is_kept(request, frontend))


def load(run: AnyPath, device: str = "cpu", imports: Sequence[str] = ()) -> "Model":
    """Open a saved model.

    Args:
        run: The folder of a run; or that of a comparison or a sweep, for its best model.
        device: Where the model computes.
        imports: The modules of your own that the run may import for its family or block.

    Returns:
        A model with `predict`, `embed`, `outliers`, `reconstruct`, `sample` and `export`.
    """
    from pretrain.inference.model import Model
    from pretrain.inference.reader import open_run

    return Model(open_run(Path(run), imports), device)


def _request(
    command: "Command",
    data: Any,
    target: str | None,
    overrides: Overrides,
    config_dir: AnyPath | Sequence[AnyPath],
    config: AnyPath | None,
    keys: Mapping[str, Any],
    defaults: Sequence[str],
) -> tuple["Request", Any]:
    """Turn the call into overrides. Also return `data` if it is in memory, or else None."""
    from pretrain.config.compose import CONFIGS
    from pretrain.config.request import Request
    from pretrain.config.run import IN_MEMORY
    from pretrain.config.values import overrides_for

    values = {key: value for key, value in keys.items() if not (key == "out" and value is None)}
    given = None
    if isinstance(data, str) and (CONFIGS / "data" / f"{data}.yaml").is_file():
        values["data"] = data
    elif isinstance(data, str | PathLike):
        values["data.path"] = fspath(data)
    elif data is not None:
        values["data.name"], given = IN_MEMORY, data
    if target is not None:
        values["data.target"] = target
    if isinstance(overrides, str):
        raise UserError(f"overrides takes a dict or a list, as in overrides=[{overrides!r}]")
    others = overrides_for(overrides) if isinstance(overrides, Mapping) else overrides
    folders = [config_dir] if isinstance(config_dir, str | PathLike) else config_dir
    typed, file = [*overrides_for(values), *others], Path(config) if config else None
    return Request.of(command, typed, file, list(map(Path, folders)), defaults), given


def _is_kept(request: "Request", frontend: Frontend | None) -> bool:
    """Without `out`, the command line makes a new folder, and a call from Python leaves none."""
    return frontend is not None or "out" in request.keys


@contextmanager
def _scratch(frontend: Frontend | None) -> Iterator[list[str]]:
    """Defaults that keep a study's files in a temporary folder, unless `out` is given."""
    from pretrain.config.values import override_for

    if frontend:
        yield []
        return
    with TemporaryDirectory(prefix="pretrain-", ignore_cleanup_errors=True) as scratch:
        try:
            yield [override_for(key, Path(scratch, key)) for key in ("out", "cache_dir")]
        except Unfinished as stop:
            # To Python, Ctrl-C is a KeyboardInterrupt.
            if isinstance(stop.__cause__, KeyboardInterrupt):
                raise stop.__cause__ from None
            raise


@contextmanager
def _importing_torch() -> Iterator[None]:
    """Pause the garbage collector: importing torch makes many objects, and none to collect."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
