"""The data set that a run's config asks for."""

from dataclasses import replace
from pathlib import Path

from pretrain.config.data import DataConfig
from pretrain.config.run import RunConfig
from pretrain.data.corpus import Inherited, build_dataset
from pretrain.data.dataset import Dataset
from pretrain.data.readers.named import load_named
from pretrain.data.readers.sources import Source, from_arrays, read_arrays, read_source
from pretrain.data.readers.table import Table
from pretrain.errors import UserError


def load_data(config: RunConfig, inherited: Inherited | None = None) -> Dataset:
    settings, tuning = config.data, config.score_on == "validation"
    if settings.path is None:
        if settings.target or settings.test_path:
            raise UserError("data.target and data.test_path need data.path, your file or folder")
        data = load_named(settings.name, settings.root)
        if inherited and inherited.preprocessing.shape != data.preprocessing.shape:
            raise UserError(f"the init run takes other inputs than those of {settings.name}")
        return data.for_tuning() if tuning else data

    shape = inherited.preprocessing.shape if inherited else None
    sources = [read_source(settings.path, settings, shape)]
    if settings.test_path:
        inputs = sources[0].inputs
        shape = None if isinstance(inputs, Table) else inputs.shape[1:]
        sources.append(read_source(settings.test_path, settings, shape))
    if settings.target and settings.target.lower().endswith(".npy"):
        sources, settings = [_with_label_file(sources, settings)], settings.but(target="y")
    return build_dataset(sources, settings, tuning, inherited)


def _with_label_file(sources: list[Source], settings: DataConfig) -> Source:
    """A .npy file holds one array, so its labels come in another."""
    source, path = sources[0], Path(str(settings.target))
    if len(sources) > 1 or isinstance(source.inputs, Table) or not path.is_file():
        raise UserError(f"{path} must be a file of labels for one array; or put X and y in a .npz")
    labels = {"y": next(iter(read_arrays(path).values()))}
    annotations = from_arrays(source.inputs, labels, path.name, "channels_first").annotations
    return replace(source, annotations=annotations)
