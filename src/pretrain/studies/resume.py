"""Going on in an earlier command's folder, if it is free and holds the same work."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pretrain.config.compose import flatten, from_yaml
from pretrain.config.run import RunConfig
from pretrain.errors import Unfinished, UserError, interruption, one_line
from pretrain.folders import STARTED, claim, locked, write_json

# Long enough for the workers of a killed command to notice, and let go.
LOCK_WAIT_SECONDS = 2


class Occupied(UserError):
    """The folder holds other work."""


def started(out: Path | None) -> dict[str, Any]:
    """The `command`, `settings` and `data` with which `out` was started; empty for a new one."""
    if out is None:
        return {}
    try:
        if (out / STARTED).is_file():
            found = json.loads((out / STARTED).read_bytes())
        elif (out / "result.json").is_file() and (out / "config.yaml").is_file():
            found = {"command": "run", "settings": from_yaml(out / "config.yaml")}
        else:
            return {}
        command, settings = found["command"], dict(found["settings"])
        if command == "run":
            # Parsing supplies the keys that are newer than the folder.
            settings = RunConfig.parse(settings | {"out": None}).essentials()
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"cannot tell what {out} holds; choose another out") from error
    return found | {"settings": settings}


def as_started(config: RunConfig, *keys: str) -> RunConfig:
    """Where `keys` are auto, what they were when `out` was started, so that results stay equal."""
    settings = started(config.out).get("settings", {})
    return config.but(
        **{key: settings[key] for key in keys if key in settings and getattr(config, key) == "auto"}
    )


@contextmanager
def occupied(
    out: Path | None,
    command: str,
    settings: Mapping[str, Any],
    digest: str | None,
    patient: bool = False,
) -> Iterator[Path]:
    """The folder to work in, for this process alone. A stop inside it can be resumed.

    A `patient` caller waits for another process to leave the folder, and is not refused.
    """
    folder = out if out and started(out) else claim(out, command)
    asked = {"command": command, "settings": json.loads(json.dumps(settings)), "data": digest}
    try:
        with locked(folder, -1 if patient else LOCK_WAIT_SECONDS):
            if earlier := started(folder):
                _check_same(folder, earlier, asked)
            else:
                write_json(folder / STARTED, asked, durable=True)
            yield folder
    except KeyboardInterrupt as error:
        raise Unfinished(*interruption(error), folder) from error
    except OSError as error:
        raise Unfinished(one_line(error), 1, folder) from error
    except Unfinished as error:
        raise Unfinished(error.reason, error.status, folder) from error


def _check_same(folder: Path, earlier: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    if earlier["command"] != asked["command"]:
        raise UserError(f"{folder} holds a {earlier['command']}; choose another out")
    before, now = flatten(earlier["settings"]), flatten(asked["settings"])
    changed = earlier.get("data") not in (None, asked["data"])
    # Settings that were resolved from the data differ because it does.
    for key in (k for k in now | before if not changed or k.startswith(("data.", "score_on"))):
        if (values := (before.get(key), now.get(key)))[0] != values[1]:
            old, new = (v if isinstance(v, str) else json.dumps(v) for v in values)
            raise Occupied(
                f"{folder} was started with {key}={old}, not {new}; "
                "repeat its settings to go on, or choose another out"
            )
    check_data(folder, asked["data"])


def check_data(folder: Path, digest: str | None) -> None:
    if started(folder).get("data") not in (None, digest):
        raise Occupied(f"the data has changed since {folder} was started; choose another out")
