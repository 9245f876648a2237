"""Reading the data that a config asks for: its inputs, labels and groups."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pretrain.config.data import DataConfig
from pretrain.config.run import RunConfig
from pretrain.data.columns import Kind, choose_columns, some
from pretrain.data.corpus import Corpus, Inherited, NamedCorpus
from pretrain.data.dataset import Dataset
from pretrain.data.fingerprints import fingerprint
from pretrain.data.holdout import join_units
from pretrain.data.kinds.table import TableInputs
from pretrain.data.near_duplicates import near_duplicates
from pretrain.data.readers.named import load_named
from pretrain.data.readers.sources import Source, read_sources
from pretrain.data.readers.table import Table
from pretrain.data.targets import read_targets
from pretrain.errors import UserError


def load_data(config: RunConfig, inherited: Inherited | None = None) -> Dataset:
    """The one held-out split on which a single run trains and is scored."""
    corpus = load_corpus(config.data, inherited=inherited)
    return corpus.holdout(tuning=config.score_on == "validation")


def load_corpus(
    config: DataConfig, source: Source | None = None, inherited: Inherited | None = None
) -> Corpus:
    """All the rows of `source` if it is given, or else of `data.path` or the named set."""
    if source is None and config.path is None:
        return _named_corpus(config, inherited)
    sources = read_sources(config, source, inherited.preprocessing.form if inherited else None)
    return _own_corpus(sources, config, inherited)


def _named_corpus(config: DataConfig, inherited: Inherited | None) -> Corpus:
    if config.target or config.test_path:
        raise UserError("data.target and data.test_path need data.path, your file or folder")
    data = load_named(config.name, config.root)
    if inherited and inherited.preprocessing.shape != data.preprocessing.shape:
        raise UserError(f"the init run takes other inputs than those of {config.name}")
    splits = (data.train, data.test)
    no_columns = Table(pd.DataFrame(), data.name)
    sources = [Source(data.name, np.asarray(s.rows.values), no_columns) for s in splits]
    targets = np.concatenate([split.targets.numpy() for split in splits])
    keys = np.concatenate([fingerprint(source, {}) for source in sources])[None]
    units = np.arange(len(targets))
    parts = config, sources, {}, targets, data.classes, keys, units, inherited
    return NamedCorpus(*parts, published=data.preprocessing)


def _own_corpus(
    sources: Sequence[Source], config: DataConfig, inherited: Inherited | None
) -> Corpus:
    first = sources[0]
    notes: list[str] = []
    target = config.target_column or first.default_target
    roles = [first.annotations.find(name) for name in (target, config.group, config.time) if name]
    columns = _input_columns(first, config, roles, inherited, notes)
    tables, total = [source.annotations for source in sources], sum(map(len, sources))

    targets, classes = np.full(total, np.nan), None
    if target and config.task != "none":
        if not tables[-1].has(target):
            raise UserError(f"{sources[-1].origin} has no {target} to score; label it with predict")
        parts, classes = read_targets(tables, target, config, arrays=not columns)
        targets = np.concatenate(parts)
        notes.append(_describe_target(roles[0], targets, classes))

    prints = np.concatenate([fingerprint(source, columns) for source in sources])
    keys = np.stack([prints, *_groups(tables, config.group, prints)])
    copies = [np.arange(total)] if config.split_identical else [prints, near_duplicates(sources)]
    units = join_units(*copies, *keys[1:])
    notes = [*first.notes, *notes, *(note for source in sources[1:] for note in source.notes)]
    warnings = [warning for source in sources for warning in source.warnings]
    parts = config, sources, columns, targets, classes, keys, units, inherited
    return Corpus(*parts, notes, warnings)


def _input_columns(
    source: Source,
    config: DataConfig,
    roles: list[str],
    inherited: Inherited | None,
    notes: list[str],
) -> dict[str, Kind]:
    table = source.inputs
    if not isinstance(table, Table):
        return {}
    if inherited is None:
        return choose_columns(table, config, roles, notes)
    if not (isinstance(inherited.preprocessing, TableInputs) and inherited.preprocessing.columns):
        raise UserError(f"the init run takes an array, and {source.origin} is a table")
    columns = inherited.preprocessing.columns
    inherited.preprocessing.lend_habits(table)
    barred = {*roles[: bool(config.target)], *map(table.find, config.ignore)}
    if used := sorted(barred & set(map(table.find, columns))):
        raise UserError(f"{used[0]} is an input of the init run; pretrain with it in data.ignore")
    return columns


def _groups(tables: Sequence[Table], name: str | None, fallback: np.ndarray) -> list[np.ndarray]:
    if not name:
        return []
    groups = pd.concat([table.text(name) for table in tables])
    hashes = pd.util.hash_pandas_object(groups, index=False).to_numpy().view(np.int64)
    return [np.where(groups == "", fallback, hashes)]


def _describe_target(name: str, targets: np.ndarray, classes: list[str] | None) -> str:
    missing = int(np.isnan(targets).sum())
    task = f"classification into {some(classes)}" if classes else "regression (see data.task)"
    return f"target {name}: {task}" + (f"; {missing:,} rows have no label" if missing else "")
