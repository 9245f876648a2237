"""The data set that a run's config asks for."""

from pretrain.config import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.data.named import load_named


def load_data(config: RunConfig) -> Dataset:
    data = load_named(config.data.name, config.data.root)
    return data.for_tuning() if config.score_on == "validation" else data
