"""Going on in an earlier command's folder, if it is free and holds the same work."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pretrain.config.compose import flatten, from_yaml
from pretrain.config.run import RunConfig
from pretrain.errors import Unfinished, UserError, interruption, one_line
from pretrain.families.base import Family
from pretrain.folders import STARTED, claim, locked, write_json
from pretrain.identity import WorkIdentity, code_digests, release
from pretrain.nets.stack import block_class
from pretrain.plugins import locate
from pretrain.storage.run_folder import CONFIG, RESULT
from pretrain.studies.frontend import Frontend
from pretrain.training.fit import is_machine_fault
from pretrain.training.plan import Plan

# Long enough for the workers of a killed command to notice, and let go.
LOCK_WAIT_SECONDS = 2
# The file that each command writes last.
LAST_FILE = {"run": RESULT, "compare": "verdict.txt", "sweep": "best.json", "grid": "runs.csv"}
# The key that shows which option of a config group was chosen.
GROUP_KEYS = {"data": "data.name", "family": "family._target_", "net": "net.block"}


class Occupied(UserError):
    """The folder holds other work."""


def identity_of(
    command: str, settings: Mapping[str, Any], data: str | None, plans: Iterable[Plan] = ()
) -> WorkIdentity:
    """`data` is a digest of the data, and `plans` name the families and blocks that will run."""
    classes = {
        kind
        for plan in plans
        for kind in (locate(plan.family.target, Family), block_class(plan.net.block))
    }
    return WorkIdentity(
        command=command,
        settings=json.loads(json.dumps(settings)),
        data=data,
        code=dict(sorted(code_digests(classes).items())),
        release=release(),
    )


def read_identity(out: Path | None) -> WorkIdentity | None:
    """What `out` was started with; None for a new folder."""
    if out is None:
        return None
    try:
        if (out / STARTED).is_file():
            return WorkIdentity.model_validate_json((out / STARTED).read_bytes())
        if (out / RESULT).is_file() and (out / CONFIG).is_file():
            # A run inside a study has no started.json of its own.
            return WorkIdentity(command="run", settings=from_yaml(out / CONFIG))
    except ValueError as error:
        raise UserError(f"cannot tell what {out} holds; choose another out") from error
    return None


def as_started(config: RunConfig, *keys: str) -> RunConfig:
    """Where `keys` are auto, what they were when `out` was started, so that results stay equal."""
    earlier = read_identity(config.out)
    settings = earlier.settings if earlier else {}
    kept = [key for key in keys if key in settings and getattr(config, key) == "auto"]
    return config.but(**{key: settings[key] for key in kept})


def finished_by_other_release(
    out: Path, command: str, settings: Mapping[str, Any], typed: Collection[str], frontend: Frontend
) -> bool:
    """Whether `out` holds this command's result from another release, to be shown as it is.

    Defaults and code differ between releases, so only the data's name and the `typed` keys must
    agree, and unfinished work is refused.
    """
    earlier = read_identity(out)
    if not earlier or earlier.release == release():
        return False
    _check_command(out, earlier, command)
    before, now = flatten(earlier.settings), flatten(json.loads(json.dumps(settings)))
    always = ("data.name", "data.path", "data.target")
    for key in (*always, *sorted(GROUP_KEYS.get(key, key) for key in typed)):
        if key in before and now.get(key, "auto") not in ("auto", before[key]):
            raise _differs(out, key, before[key], now[key])
    if not (out / LAST_FILE[command]).is_file():
        raise Occupied(f"{out} was left unfinished by another release; choose another out")
    frontend.tell(
        f"{out} was saved by another release. It is shown without reading the data again."
    )
    return True


@contextmanager
def occupied(
    out: Path | None, asked: WorkIdentity, may_grow: Collection[str] = (), patient: bool = False
) -> Iterator[Path]:
    """The folder to work in, for this process alone. A stop inside it can be resumed.

    The mappings named in `may_grow` may have other entries than before, but none may change.
    A `patient` caller waits for another process to leave the folder, and is not refused.
    """
    folder = out if out and read_identity(out) else claim(out, asked.command)
    try:
        with locked(folder, -1 if patient else LOCK_WAIT_SECONDS):
            earlier = read_identity(folder)
            if earlier:
                asked = _extended(asked, earlier, may_grow)
                _check_same(folder, _extended(earlier, asked, may_grow), asked)
            if earlier != asked:
                write_json(folder / STARTED, asked.model_dump(), durable=True)
            yield folder
    except KeyboardInterrupt as error:
        raise Unfinished(*interruption(error), folder) from error
    except Unfinished as error:
        raise Unfinished(error.reason, error.status, folder) from error
    except Exception as error:
        if is_machine_fault(error):
            raise Unfinished(one_line(error)[:300], 1, folder) from error
        raise


def _extended(own: WorkIdentity, other: WorkIdentity, mappings: Collection[str]) -> WorkIdentity:
    """`own`, with the source files and the entries of `mappings` that only `other` has."""
    merged = {key: other.settings.get(key, {}) | own.settings.get(key, {}) for key in mappings}
    return own.model_copy(update={"settings": own.settings | merged, "code": other.code | own.code})


def _check_same(folder: Path, earlier: WorkIdentity, asked: WorkIdentity) -> None:
    """Refuse other work, naming the first cause: the data, a key, or a source file."""
    _check_command(folder, earlier, asked.command)
    before, now = flatten(earlier.settings), flatten(asked.settings)
    other_data = earlier.data != asked.data
    # `data.root` depends on the working folder. Changed data is noticed by its digest instead.
    for key in (key for key in now | before if key != "data.root"):
        old, new = before.get(key), now.get(key)
        # If the data differs, so do the settings resolved from it, and they are not the cause.
        if old != new and (not other_data or key.startswith(("data.", "score_on"))):
            raise _differs(folder, key, old, new)
    if other_data:
        raise Occupied(f"the data has changed since {folder} was started; choose another out")
    for name, digest in asked.code.items():
        if earlier.code[name] != digest:
            raise Occupied(f"{name} has changed since {folder} was started; choose another out")


def _check_command(folder: Path, earlier: WorkIdentity, command: str) -> None:
    if earlier.command != command:
        raise UserError(f"{folder} holds a {earlier.command}; choose another out")


def _differs(folder: Path, key: str, *values: Any) -> Occupied:
    old, new = (value if isinstance(value, str) else json.dumps(value) for value in values)
    return Occupied(
        f"{folder} was started with {key}={old}, not {new}; "
        "repeat its settings to go on, or choose another out"
    )
