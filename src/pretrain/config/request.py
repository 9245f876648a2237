"""What a user asked for, as the overrides that Hydra composes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import yaml

from pretrain.config.compose import CONFIGS, Composer, flatten, key_of
from pretrain.config.recipes import one_arm
from pretrain.config.run import HARDWARE, INCIDENTAL
from pretrain.config.study import SweepConfig, WorkersConfig
from pretrain.config.values import override_for
from pretrain.errors import UserError

Command = Literal["run", "compare", "sweep"]
# Other keys are resolved from these, so they cannot change alone in a config that is resolved.
DECIDING_SECTIONS = ("data", "net", "labels", "stages", "init")
DECIDING_STAGE_KEYS = (
    "epochs",
    "steps",
    "effort",
    "batch_size",
    "lr",
    "encoder_share",
    "default_share",
)


@dataclass(frozen=True)
class Request:
    composer: Composer
    # As the user gave them.
    typed: list[str]
    # With what they imply.
    overrides: list[str]

    @classmethod
    def of(
        cls,
        command: Command,
        typed: Sequence[str],
        config: Path | None = None,
        folders: Sequence[Path] = (),
        defaults: Sequence[str] = (),
    ) -> Self:
        """`config` is a file to start from, and `folders` hold the user's own config groups.

        `defaults` are overrides of the caller's, which those that the user typed replace.
        """
        for text in (*typed, str(Path.cwd())):
            _check_encoding(text)
        composer = Composer(config or CONFIGS / f"{command}.yaml", folders)
        composer.extend_path()
        keys = set(map(key_of, typed))
        _check_lengths(typed)
        overrides = [*(default for default in defaults if key_of(default) not in keys), *typed]
        if command == "compare":
            return cls(composer, _with_lists(typed), _with_lists(overrides))
        if config and command == "sweep":
            raise UserError("sweep takes no --config; put the settings in an experiment file")
        if config:
            overrides = _on_saved_config(config, overrides)
        elif "init" in keys and not keys & {"family", "stages", "experiment"}:
            # The stack is pretrained already, so unless told otherwise it is only fine-tuned.
            overrides = ["family=none", *overrides]
        kept = SweepConfig.model_fields if command == "sweep" else ()
        return cls(composer, list(typed), one_arm(composer, overrides, kept))

    @property
    def keys(self) -> set[str]:
        """The keys that the user set."""
        return set(map(key_of, self.typed))

    @property
    def worker_overrides(self) -> list[str]:
        return [o for o in self.overrides if section_of(o) in WorkersConfig.model_fields]


def section_of(override: str) -> str:
    """`net` for net.widths=[8]."""
    return key_of(override).partition(".")[0]


def _check_encoding(text: str) -> None:
    """Paths are saved as text in a run's settings, so each must be valid text."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"the name in {text!r} is not UTF-8; rename that file or folder") from error


def _check_lengths(typed: Sequence[str]) -> None:
    """`effort` only decides an automatic length, so beside a given one it would be ignored."""
    values = {key_of(override): override.partition("=")[2] for override in typed}
    for stage in (key.removesuffix(".effort") for key in values if key.endswith(".effort")):
        for length in (f"{stage}.epochs", f"{stage}.steps"):
            if values.get(length, "auto") not in ("auto", "null"):
                raise UserError(f"{stage}.effort has no effect beside {length}; give one of them")


def _with_lists(overrides: Sequence[str]) -> list[str]:
    """Let `labels=a,b` and `families=a,b` mean lists, and `family=a` mean `families=a`."""
    listed = []
    for override in overrides:
        key, _, value = override.partition("=")
        key = "families" if key == "family" else key
        plural = key in ("labels", "families", "averages") and value != "auto"
        listed.append(f"{key}=[{value.strip('[]')}]" if plural else override)
    return listed


def _on_saved_config(path: Path, overrides: Sequence[str]) -> list[str]:
    """Make overrides act on a run's config.yaml as they would have on its command.

    That file holds resolved values. If a setting changes, they go back to what the run was asked
    for, and are resolved afresh.
    """
    try:
        saved = flatten(yaml.safe_load(path.read_bytes()))
    except (yaml.YAMLError, AttributeError) as error:
        raise UserError(f"{path} is not a YAML file of settings") from error
    changed = {key_of(override) for override in overrides} - {*INCIDENTAL, *HARDWARE}
    asked = {k.removeprefix("asked."): v for k, v in saved.items() if k.startswith("asked.")}
    resolved = all(saved.get(key, "auto") != "auto" for key in ("net.widths", "device", "threads"))
    restored = []
    if changed and asked:
        restored = ["~asked", *(override_for(k, v) for k, v in asked.items() if k not in changed)]
        lengths = {k: v for k, v in (saved | asked).items() if k.endswith((".epochs", ".steps"))}
        _check_lengths([*(override_for(k, v) for k, v in lengths.items()), *overrides])
    elif resolved and any(map(_decides, changed)):
        # Saved by 0.2.0.
        raise UserError(
            f"{path.name} does not say which of its values followed from "
            f"{min(filter(_decides, changed))}; repeat that run's command with the new value"
        )
    # A saved config may be older than a key. The schema still refuses an unknown one.
    return [o if _is_group(o) or o[:1] in "+~" else f"++{o}" for o in (*restored, *overrides)]


def _decides(key: str) -> bool:
    section, _, name = key.partition(".")
    return section in DECIDING_SECTIONS or name in DECIDING_STAGE_KEYS


def _is_group(override: str) -> bool:
    return (CONFIGS / key_of(override)).is_dir() or override.startswith(("hydra", "arm="))
