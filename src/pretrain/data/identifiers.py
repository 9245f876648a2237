"""Columns that name a row or a person. As inputs they would give away a sorted file's labels."""

import re

import numpy as np

# With fewer values than this, a column is a category whatever its name.
MIN_IDS = 10
# A column that counts rows has at least this many values for each row: a restart, or two visits.
MIN_COUNTED_SHARE = 0.4
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|guid|mrn)$|^id[\W_]|^(sample|record|case|row)id$"
    r"|^(sample|record|case|serial|account)[\W_]?(code[\W_]?)?number$"
    r"|^(patient|subject|participant|respondent|person|customer|user)[\W_]?(id|no|nr|number|code)?$)"
    r"|[a-z]I[Dd]$"
)
# What pandas and R call the row numbers that they save.
_SAVED_INDEX = re.compile(r"column 1|Unnamed: 0(\.\d+)?|index|level_0|rownames|\.\.\.1")
# Measurements have such names too, as in heat_index.
_POSSIBLE_ID_NAME = re.compile(r"(?i)(^|[\W_])(index|key|no|nr|pid|row)\.?$")


def is_named_as_id(name: str) -> bool:
    return bool(_ID_NAME.search(name)) or is_saved_index(name)


def is_saved_index(name: str) -> bool:
    return bool(_SAVED_INDEX.fullmatch(name))


def numbers_are_ids(name: str, values: np.ndarray, span: float) -> bool:
    """Whether these are whole numbers that count the rows, or nearly so and have a telling name."""
    named = is_named_as_id(name) or bool(_POSSIBLE_ID_NAME.search(name))
    # Most columns of a wide table end here, without being sorted.
    if not named and not MIN_COUNTED_SHARE <= span / len(values) <= 1.1:
        return False
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if (distinct % 1).any():
        return False
    count = len(distinct)
    if named and count == len(values):
        return True
    if count < 2 * MIN_IDS:
        return False
    nearly_unique = count >= 0.9 * len(values)
    steps = np.diff(values)
    if named:
        return nearly_unique or (steps >= 0).mean() > 0.95
    low, high = distinct[0], distinct[-1]
    # Ages and years count up too, and so do hours, though many times over.
    ages_or_years = (low > 1 and high <= 120) or (low >= 1800 and high <= 2100)
    counts = count >= 0.95 * span and not ages_or_years
    in_order = np.isin(steps, (0, 1)).mean() > 0.95 and count >= MIN_COUNTED_SHARE * len(values)
    return bool(counts and (nearly_unique or in_order))
