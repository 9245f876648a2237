"""What may be wrong with a choice of test rows."""

from collections.abc import Sequence

import numpy as np

from pretrain.data.identifiers import is_named_as_id, is_saved_index
from pretrain.data.readers import cells
from pretrain.data.readers.table import Table, some
from pretrain.errors import UserError


def check_test_classes(classes: Sequence[str], train: np.ndarray, test: np.ndarray) -> list[str]:
    """A warning of classes that only the `test` targets have. Raises if that is all of them."""
    tested = np.unique(test[~np.isnan(test)])
    unknown = np.setdiff1d(tested, train)
    if not len(unknown):
        return []
    names = some([classes[int(number)] for number in unknown])
    if len(unknown) == len(tested):
        raise UserError(
            f"no training row has any of the test rows' labels ({names}); "
            "spell them alike, and check data.target"
        )
    return [f"no training row has the label {names}, so those test rows all count as errors"]


def check_shared_ids(
    tables: Sequence[Table], names: Sequence[str], train: np.ndarray, test: np.ndarray
) -> list[str]:
    """A warning for each id column in which test rows have the id of a training row."""
    warnings = []
    for name in filter(is_named_as_id, names):
        if not tables[-1].has(name) or (len(tables) > 1 and _numbers_its_rows(tables[-1], name)):
            continue
        ids = np.concatenate([table.text(name).to_numpy(object) for table in tables])
        trained_on = set(ids[train])
        shared = [each for each in ids[test] if each in trained_on]
        if count := int((~cells.are_gaps(shared)).sum()):
            warnings.append(
                f"{count:,} of {len(test):,} test rows have the {name} of a training row, which "
                f"flatters the score; to keep such rows together set data.group={name}, "
                f"or else data.ignore={name}"
            )
    return warnings


def _numbers_its_rows(table: Table, name: str) -> bool:
    """Row numbers start again in each file, so equal ones are not the same person."""
    numbers = table.try_numbers(name)
    return is_saved_index(name) or bool(numbers[0] <= 1 and (np.diff(numbers) == 1).all())
