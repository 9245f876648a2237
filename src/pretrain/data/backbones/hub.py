"""Finding a backbone's files, in a folder or in the Hugging Face cache."""

import hashlib
import importlib
import json
from pathlib import Path
from typing import Any

from pretrain.errors import UserError, one_line

# Settings, vocabularies and safetensors: never code, and never a pickle.
FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UserError(f"a backbone needs {name}; pip install {name}") from error


def find(name: str, download: bool) -> tuple[str, str]:
    """The full name of a backbone that the user asks for, and the revision that is at hand."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return str(folder.absolute()), _digest(_checked(folder, name))
    if folder.is_absolute() or name.startswith("."):
        raise UserError(f"there is no folder {name} to read a backbone from")
    folder = _cached(name, None) or _downloaded(name, download)
    return name, _checked(folder, name).name


def locate(name: str, revision: str) -> Path:
    """The files of this revision. Nothing is fetched, since a saved run may name anything."""
    if Path(name).is_absolute():
        if not Path(name).is_dir() or _digest(_checked(Path(name), name)) != revision:
            raise UserError(f"the backbone in {name} is missing or has changed; put it back")
        return Path(name)
    folder = _cached(name, revision)
    if folder is None:
        raise UserError(
            f"the backbone {name} is not on this machine; fetch it with: "
            f"hf download {name} --revision {revision}"
        )
    return _checked(folder, name)


def read_config(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"cannot read {folder}/config.json ({one_line(error)[:100]})") from error


def _cached(name: str, revision: str | None) -> Path | None:
    try:
        config = library("huggingface_hub").try_to_load_from_cache(
            name, "config.json", revision=revision
        )
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"{name} is neither a folder nor the name of a model") from error
    # An interrupted download leaves the settings without the weights.
    complete = isinstance(config, str) and _weights(Path(config).parent)
    return Path(config).parent if complete else None


def _downloaded(name: str, allowed: bool) -> Path:
    if not allowed:
        raise UserError(f"the backbone {name} is not on this machine")
    hub = library("huggingface_hub")
    try:
        return Path(hub.snapshot_download(name, allow_patterns=FILES, ignore_patterns=["*/*"]))
    except Exception as error:
        # The hub's client raises the errors of whichever HTTP library it is built on.
        raise UserError(
            f"could not download {name} ({type(error).__name__}); check the network and the name, "
            "such as timm/resnet18.a1_in1k, or give a folder"
        ) from error


def _weights(folder: Path) -> list[Path]:
    return sorted(folder.glob("model*.safetensors"))


def _checked(folder: Path, name: str) -> Path:
    if not (_weights(folder) and (folder / "config.json").is_file()):
        raise UserError(f"{name} needs config.json and model.safetensors; pickles are not loaded")
    return folder


def _digest(folder: Path) -> str:
    """What stands for a folder's revision."""
    found = hashlib.sha256()
    for path in sorted(path for pattern in FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            found.update(hashlib.file_digest(file, "sha256").digest())
    return found.hexdigest()[:40]
