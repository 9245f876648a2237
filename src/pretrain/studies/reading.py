"""Reading what runs and studies saved, some of which may not be there yet."""

import csv
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pretrain.config.compose import flatten, from_yaml
from pretrain.config.data import HintsConfig
from pretrain.config.run import IN_MEMORY
from pretrain.errors import UserError, one_line

Record = dict[str, Any]
Cell = str | int | float | None
# Columns that hold names, even where a name looks like a number.
TEXT_COLUMNS = {"arm", "control", "folder", "settings", "problem", "notes", "measure_control"}


def read_mapping(path: Path) -> Record:
    """A JSON or YAML file, or nothing if it is not there."""
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()) if path.suffix == ".json" else from_yaml(path))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({one_line(error)[:160]})") from error


def read_rows(path: Path) -> list[Record]:
    """A CSV file with its numbers as numbers and None for a gap; nothing if it is not there."""
    if not path.is_file():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        return [
            {name: text if name in TEXT_COLUMNS else _parsed(text) for name, text in row.items()}
            for row in csv.DictReader(file)
        ]


def _parsed(text: str) -> Cell:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text or None


def flattened(config: Mapping[str, Any]) -> dict[str, Cell]:
    """Nested settings as the command line would set them."""
    return {key: _as_typed(value) for key, value in flatten(config).items()}


def _as_typed(value: Any) -> Cell:
    if isinstance(value, list):
        return f"[{','.join(map(str, value))}]"
    return str(value).lower() if isinstance(value, bool) else value


def data_name(config: Record) -> str:
    data = config["data"]
    if data["path"]:
        return Path(data["path"]).name
    return "data given in Python" if data["name"] == IN_MEMORY else data["name"]


def target_name(target: str | None) -> str:
    """A column's name, or a label file's without its folders."""
    return Path(target).stem if target and target.lower().endswith(".npy") else target or ""


def network_name(config: Record) -> str:
    net = config["net"]
    if net["block"] == "identity":
        return "a linear model"
    widths = "-".join(map(str, [*net["widths"], *net["dense"]]))
    hints = "on" if HintsConfig.parse(config["hints"]).active else "off"
    return f"{net['block'].rpartition('.')[2]} {widths}, hints {hints}"
