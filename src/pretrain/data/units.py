"""Which rows must stay on the same side of a split."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pretrain.data.fingerprints import text_hashes
from pretrain.data.readers import cells
from pretrain.data.readers.table import Table

# Rows that share an id stay together unless one unit would hold more than this share of the labels.
MAX_ID_SHARE = 0.5
# The same for other codes, such as surnames, which are weaker evidence that rows are related.
MAX_CODE_SHARE = 0.1


def join_units(*keys: np.ndarray) -> np.ndarray:
    """A number for each row, shared by rows that are linked through an equal value of any key."""
    linking = [key for key in keys if len(pd.unique(key)) < len(key)] or keys[:1]
    if len(linking) == 1:
        return pd.factorize(linking[0])[0].astype(np.int32)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows = len(keys[0])
    firsts = [np.unique(key, return_index=True, return_inverse=True) for key in linking]
    links = np.concatenate([first[inverse] for _, first, inverse in firsts])
    graph = coo_array(
        (np.ones(len(links), bool), (np.tile(np.arange(rows), len(linking)), links)), (rows, rows)
    )
    return connected_components(graph, directed=False)[1]


def group_keys(
    tables: Sequence[Table], name: str, prints: np.ndarray, warnings: list[str]
) -> np.ndarray:
    """A fingerprint of each row's group. A row without a group has its own, from `prints`."""
    keys = np.concatenate([text_hashes(table, name) for table in tables]).view(np.int64)
    blank = np.concatenate([(table.text(name) == "").to_numpy(bool) for table in tables])
    if blank.any():
        warnings.append(
            f"{blank.sum():,} rows have no {name}, and each counts as a group of its own; "
            "if they belong with other rows, fill it in"
        )
    return np.where(blank, prints, keys)


def repeated_codes(table: Table, name: str) -> np.ndarray | None:
    """A key that rows with the same value in `name` share; None if no value repeats."""
    texts, codes = table.distinct(name)
    blank = cells.are_gaps(texts)[codes]
    keys = np.where(blank, len(texts) + np.arange(len(table)), codes)
    return keys if len(np.unique(keys)) < len(table) else None


def can_be_split(units: np.ndarray, targets: np.ndarray, classify: bool, is_id: bool) -> bool:
    """Whether the labelled rows of these units leave a fair choice of test rows."""
    labelled = ~np.isnan(targets)
    if labelled.any():
        units, targets = units[labelled], targets[labelled]
    share = MAX_ID_SHARE if is_id else MAX_CODE_SHARE
    if np.bincount(units).max() > share * len(units):
        return False
    # An id that only names the class would leave each class in a single unit.
    rows = pd.DataFrame({"unit": units, "target": targets})
    return not classify or rows.groupby("target")["unit"].nunique().median() > 1
