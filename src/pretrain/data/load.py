"""Reading the data that a config asks for: its inputs, labels and groups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pretrain.config.data import DataConfig
from pretrain.config.run import RunConfig
from pretrain.data.columns import Columns, choose_columns, code_columns
from pretrain.data.corpus import Corpus, Inherited
from pretrain.data.dataset import Dataset
from pretrain.data.fingerprints import fingerprint
from pretrain.data.identifiers import is_named_as_id
from pretrain.data.kinds.backbone import BackboneInputs
from pretrain.data.kinds.table import TableInputs
from pretrain.data.named_corpus import named_corpus
from pretrain.data.near_duplicates import near_duplicates
from pretrain.data.readers.named import read_named
from pretrain.data.readers.sources import Source, read_sources
from pretrain.data.readers.table import Table, some
from pretrain.data.suspicions import suspect_values
from pretrain.data.targets import Targets, read_targets
from pretrain.data.units import can_be_split, group_keys, join_units, repeated_codes
from pretrain.errors import UserError


def load_data(config: RunConfig, inherited: Inherited | None = None) -> Dataset:
    """The one held-out split on which a single run trains and is scored."""
    corpus = load_corpus(config.data, inherited=inherited)
    return corpus.holdout(tuning=config.score_on == "validation")


def load_corpus(
    config: DataConfig,
    source: object = None,
    inherited: Inherited | None = None,
    download: bool = True,
) -> Corpus:
    """All the rows of `source` if it is given, or else of `data.path` or the named set.

    `source` is anything that `as_source` takes. Without `download`, a named set must be on disk.
    """
    if source is None and config.path is None:
        if config.target or config.test_path:
            raise UserError("data.target and data.test_path need data.path, your file or folder")
        return named_corpus(read_named(config.name, config.root, download), config, inherited)
    sources = read_sources(config, source, inherited.preprocessing.form if inherited else None)
    tables = [each.annotations for each in sources]
    for table in tables:
        table.add_missing(config.missing)
        if inherited and isinstance(inherited.preprocessing, TableInputs):
            inherited.preprocessing.apply_training_format(table)

    first = sources[0]
    target = config.target_column or first.default_target
    target = tables[0].find(target) if target else None
    roles = [target, *(tables[0].find(name) for name in (config.group, config.time) if name)]
    columns = _columns(first, config, [name for name in roles if name], inherited)
    notes = [*first.notes, *columns.notes]
    labelled_by = None if config.task == "none" else target
    targets = _targets(sources, labelled_by, config, notes)
    notes += [note for each in sources[1:] for note in each.notes]
    warnings = [warning for each in sources for warning in each.warnings]
    warnings += columns.warnings + targets.warnings
    warnings += suspect_values(first, columns.inputs, labelled_by, targets)

    for table in tables[1:]:
        table.date_formats = tables[0].date_formats | table.date_formats
    keys = [np.concatenate([fingerprint(each, columns.inputs) for each in sources])]
    if config.group:
        keys.append(group_keys(tables, config.group, keys[0], warnings))
    if config.split_identical:
        units = join_units(np.arange(len(keys[0])), *keys[1:])
    elif config.find_copies:
        units = join_units(*keys, near_duplicates(sources))
    else:
        units = join_units(*keys)
    corpus = Corpus(
        config,
        sources,
        columns,
        targets.values,
        targets.classes,
        np.stack(keys),
        units,
        inherited,
        notes,
        warnings,
    )
    return _with_ids_together(corpus)


def _columns(
    source: Source, config: DataConfig, roles: list[str], inherited: Inherited | None
) -> Columns:
    table = source.inputs
    if not isinstance(table, Table):
        return Columns()
    if inherited is None:
        config = config.but(kind="text") if source.kind == "text" else config
        return choose_columns(table, config, roles)
    earlier = inherited.preprocessing
    columns = earlier.columns
    if isinstance(earlier, BackboneInputs) and earlier.backbone.column:
        columns = {earlier.backbone.column: "text"}
    if not columns:
        raise UserError(f"the init run takes an array, and {source.origin} is a table")
    inputs = {table.find(name) for name in columns if table.has(name)}
    barred = [name for name in (config.target_column, *config.ignore) if name]
    if used := sorted(inputs.intersection(map(table.find, barred))):
        raise UserError(f"{used[0]} is an input of the init run; pretrain with it in data.ignore")
    others = [name for name in table.names if name not in inputs and name not in roles]
    return Columns(columns, codes=code_columns(table, others, config))


def _targets(
    sources: Sequence[Source], name: str | None, config: DataConfig, notes: list[str]
) -> Targets:
    if name is None:
        return Targets(np.full(sum(map(len, sources)), np.nan), None, [])
    if not sources[-1].annotations.has(name):
        raise UserError(f"{sources[-1].origin} has no {name} to score; label it with predict")
    targets = read_targets([source.annotations for source in sources], name, config)
    classes, missing = targets.classes, int(np.isnan(targets.values).sum())
    task = f"classification into {some(classes)}" if classes else "regression (see data.task)"
    blank = f"; {missing:,} rows have no label" if missing else ""
    notes.append(f"target {name}: {task}{blank}")
    return targets


def _with_ids_together(corpus: Corpus) -> Corpus:
    """With rows that share an id in one unit, or else a warning that they are not."""
    # Fixed test rows are the user's choice, which an id that we only guess must not undo.
    if corpus.fixed_test:
        return corpus
    units, notes, warnings = corpus.units, list(corpus.notes), list(corpus.warnings)
    for name in corpus.columns.codes:
        key = repeated_codes(corpus.sources[0].annotations, name)
        if key is None:
            continue
        joined = join_units(units, key)
        classify, is_id = corpus.classes is not None, is_named_as_id(name)
        if can_be_split(joined, corpus.targets, classify, is_id):
            units = joined
            notes.append(
                f"rows with the same {name} stay on one side of the split; "
                f"if it is a category, set data.categorical={name}"
            )
        elif is_id:
            warnings.append(
                f"rows with the same {name} may fall on both sides of the split; to keep them "
                f"together set data.group={name}, or else data.ignore={name}"
            )
    return replace(corpus, units=units, notes=notes, warnings=warnings)
