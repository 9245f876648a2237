"""What runs start from: their data, read once, and with `init` the stack of an earlier run."""

import copy
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import cloudpickle

from pretrain import plugins
from pretrain.config.run import IN_MEMORY, RunConfig
from pretrain.data.backbones.features import extracting
from pretrain.data.corpus import Inherited
from pretrain.data.dataset import Dataset
from pretrain.data.load import load_corpus
from pretrain.data.readers.sources import as_source
from pretrain.errors import UserError
from pretrain.inference.reader import open_run
from pretrain.storage.cache import StageCache
from pretrain.training.hardware import choose_device


class RunInputs:
    """One data set with its splits, and the run named by `init`, if any."""

    def __init__(self, config: RunConfig, given: Any = None) -> None:
        """`given` is data from Python, which takes the place of `data.path`."""
        if config.data.name == IN_MEMORY and given is None and not config.data.path:
            raise UserError("this run was given its data in Python; name a file in data.path")
        self.config = config
        self.earlier = open_run(config.init, config.imports) if config.init else None
        self.initial_stack = self.earlier.pretrained.stack if self.earlier else None
        inherited = None
        if self.earlier:
            fingerprints = self.earlier.reference["fingerprints"].numpy()
            inherited = Inherited(self.earlier.preprocessing, fingerprints)
        like = inherited.preprocessing.form if inherited else None
        self.source = None if given is None else as_source(given, config.data, like=like)
        self.corpus = load_corpus(config.data, self.source, inherited)
        self._holdouts: dict[tuple[float, str], Dataset] = {}
        self._whole: Dataset | None = None
        self._backbone: RunInputs | None = None

    def holdout(self, config: RunConfig) -> Dataset:
        share = config.data.test_share
        if (share, config.score_on) not in self._holdouts:
            corpus = self.corpus
            if share != corpus.config.test_share:
                corpus = replace(corpus, config=corpus.config.but(test_share=share))
            with self._extracting():
                data = corpus.holdout(tuning=config.score_on == "validation")
            self._holdouts[share, config.score_on] = data
        return self._holdouts[share, config.score_on]

    def whole(self) -> Dataset:
        """Every label and no test rows, for the model that cross-validation describes."""
        if self._whole is None:
            with self._extracting():
                self._whole = self.corpus.whole()
        return self._whole

    def folds(self, config: RunConfig, count: int) -> list[Dataset]:
        with self._extracting():
            return self.corpus.folds(count, config.seed, tuning=config.score_on == "validation")

    def through_backbone(self, name: str) -> "RunInputs":
        """The same rows in the same splits, as the frozen features of a pretrained model."""
        if self._backbone is None:
            other = copy.copy(self)
            other.corpus = replace(self.corpus, config=self.corpus.config.but(backbone=name))
            other._holdouts, other._whole = {}, None
            self._backbone = other
        return self._backbone

    def _extracting(self) -> AbstractContextManager[None]:
        """A backbone's features are computed on the run's device, and kept in its cache."""
        if not self.corpus.config.backbone:
            return nullcontext()
        device = choose_device(self.config.device)
        return extracting(device, StageCache(self.config, None).shared)

    def with_initial_net(self, config: RunConfig) -> RunConfig:
        """With `init`, the network is that of the earlier run."""
        if not self.earlier:
            return config
        asked, net = config.net, self.earlier.config.net
        if asked.widths not in ("auto", net.widths) or asked.block not in ("auto", net.block):
            raise UserError(
                f"init brings its own network, {net.block} {net.widths}; leave net as it is"
            )
        return config.but(net=net)


class DataCache:
    """What a process keeps from one job to the next: the inputs that it read last."""

    def __init__(self, given: Any = None) -> None:
        self.given = given
        self.key = ""
        self.inputs: RunInputs | None = None

    def load(self, config: RunConfig) -> RunInputs:
        key = repr((config.data.but(test_share=0), config.init, config.imports))
        if not self.inputs or key != self.key:
            self.inputs, self.key = RunInputs(config, self.given), key
            # A torch Dataset may give other rows each time, so it is read only once.
            self.given = self.inputs.source
        return self.inputs

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker elsewhere reads files itself, but needs the user's modules and classes."""
        return _in_worker, (sys.path, cloudpickle.dumps((self.given, plugins.registered)))


def _in_worker(paths: list[str], pickled: bytes) -> DataCache:
    sys.path.extend(path for path in paths if path not in sys.path)
    given, classes = cloudpickle.loads(pickled)
    plugins.registered.update(classes)
    return DataCache(given)
