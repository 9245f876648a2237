"""Reading .npy and .npz files."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from pretrain.data.readers.arrays import as_array, as_column, check_sparse
from pretrain.errors import UserError, one_line

SUFFIXES = (".npy", ".npz")
# x_train, train_x, Xtest, val_labels and the like.
_PART_NAME = re.compile(
    r"[_ -]?(?:(?P<train>train(?:ing)?)|(?P<test>test(?:ing)?)|(?P<val>val(?:id(?:ation)?)?))[_ -]?"
)
_ROLES = {"x": "X", "images": "X", "data": "X", "y": "y", "labels": "y", "label": "y"}


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays by name. A .npy file is mapped rather than read, so it may exceed memory."""
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"X": content}
        with content:
            if {"format", "shape", "data"} <= set(content):
                from scipy.sparse import load_npz

                check_sparse(content["shape"].tolist(), path.name)
                return {"X": as_array(load_npz(path), path.name)}
            return dict(content)
    except UserError:
        raise
    except MemoryError as error:
        raise UserError(
            f"{path} does not fit in memory; save X as a .npy file, which is read a batch at a time"
        ) from error
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{path} is damaged or holds Python objects ({one_line(error)[:80]}); "
            "save it again, with arrays of numbers or strings"
        ) from error


def join_parts(
    arrays: dict[str, np.ndarray], origin: str
) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray | None]:
    """The inputs, the other arrays, and which rows are test rows where the names tell."""
    parts: dict[str, dict[str, np.ndarray]] = {}
    for name, values in arrays.items():
        found = _PART_NAME.search(name.lower())
        role = _PART_NAME.sub("", name.lower())
        if found and found.lastgroup and role in _ROLES:
            parts.setdefault(found.lastgroup, {})[_ROLES[role]] = values
    if "X" not in parts.get("train", {}):
        names = [name for name in arrays if name.lower() == "x" or len(arrays) == 1]
        if len(names) != 1:
            raise UserError(
                f"{origin} must hold an array named X, or x_train and x_test; "
                f"it holds {', '.join(arrays)}"
            )
        return arrays[names[0]], {k: v for k, v in arrays.items() if k != names[0]}, None

    order = [name for name in ("train", "val", "test") if "X" in parts.get(name, {})]
    inputs = [parts[name]["X"] for name in order]
    labels = [
        parts[name].get("y", np.full(len(x), None)) for name, x in zip(order, inputs, strict=True)
    ]
    sizes = list(map(len, inputs))
    if len({x.shape[1:] for x in inputs}) > 1 or [y.size for y in labels] != sizes:
        raise UserError(f"the parts of {origin} need rows of one shape, and one label for each row")
    labelled = [name for name in order if "y" in parts[name]]
    # Through a list, so that numbers beside the gaps of an unlabelled part stay numbers.
    column = pd.Series([label for y in labels for label in as_column(y).tolist()])
    others = {"y": column.to_numpy()} if labelled else {}
    # The last part that can be scored holds the test rows: `test`, or failing that `val`.
    held = (labelled or order)[-1]
    in_test = None if held == "train" else np.repeat([name == held for name in order], sizes)
    return np.concatenate(inputs), others, in_test
