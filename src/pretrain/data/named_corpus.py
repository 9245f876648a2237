"""A published set of images as a corpus."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from pretrain.config.data import DataConfig
from pretrain.data.columns import Columns
from pretrain.data.corpus import Corpus, Inherited
from pretrain.data.dataset import Dataset
from pretrain.data.fingerprints import fingerprint
from pretrain.data.kinds import Inputs
from pretrain.data.kinds.image import ImageInputs
from pretrain.data.readers.named import NamedSet
from pretrain.data.readers.sources import Source
from pretrain.data.readers.table_files import from_frame
from pretrain.data.rows import Rows


@dataclass(frozen=True, eq=False, kw_only=True)
class NamedCorpus(Corpus):
    """A published set, whose scaling and split are those that published results use."""

    published: Inputs

    def holdout(self, tuning: bool = False) -> Dataset:
        data = super().holdout()
        return data.for_tuning() if tuning else data

    def _fit(self, pool: np.ndarray) -> Inputs:
        return super()._fit(pool) if self.config.backbone else self.published

    def _rows(self, values: np.ndarray, index: np.ndarray, preprocessing: Inputs) -> Rows:
        if values.dtype != np.uint8:
            return super()._rows(values, index, preprocessing)
        # Pixels stay bytes, which take a quarter of the memory.
        rows = Rows(torch.from_numpy(values)).map(preprocessing)
        return rows if len(index) == len(values) else rows.select(torch.from_numpy(index))


def named_corpus(named: NamedSet, config: DataConfig, inherited: Inherited | None) -> Corpus:
    parts = (named.train, named.test)
    scaling = ImageInputs(shape=named.train.pixels.shape[1:], scale=named.white)
    no_columns = from_frame(pd.DataFrame(), config.name)
    pixels = [np.require(part.pixels, np.uint8, ["C", "W"]) for part in parts]
    sources = [Source(config.name, each, no_columns, kind="image", white=255) for each in pixels]
    labels = np.concatenate([part.labels for part in parts]).astype(float)
    return NamedCorpus(
        config,
        sources,
        Columns(),
        targets=np.where(labels < 0, np.nan, labels),
        classes=named.classes,
        keys=np.concatenate([fingerprint(source, {}) for source in sources])[None],
        units=np.arange(len(labels)),
        inherited=inherited,
        published=scaling,
    )
