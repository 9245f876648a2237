"""Small networks, data and configs that many tests share."""

import csv
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file

from pretrain.config.compose import CONFIGS, Composer
from pretrain.config.request import Request
from pretrain.data.dataset import Dataset, Split
from pretrain.data.kinds.image import ImageInputs
from pretrain.data.kinds.table import TableInputs
from pretrain.data.load import load_data
from pretrain.data.readers.sources import as_source
from pretrain.data.rows import Rows
from pretrain.families.base import Batch, Family, Span
from pretrain.nets.blocks import BlockSpec, Conv, Dense
from pretrain.nets.stack import Stack
from pretrain.plugins import locate
from pretrain.studies.arms import ArmComposer
from pretrain.studies.controls import with_controls
from pretrain.studies.jobs import RunSpec, perform
from pretrain.training import plan
from pretrain.training.job import Callback
from pretrain.training.model import StackedModel
from pretrain.training.pretraining import pretrain

ALL_FAMILIES = sorted(path.stem for path in (CONFIGS / "family").glob("*.yaml"))
# Those that take any stack. The other two need their own block, and have tests of their own.
FAMILIES = [name for name in ALL_FAMILIES if name not in ("mae", "recursive")]
UNBOUNDED = (-float("inf"), float("inf"))
CPU = torch.device("cpu")
BRIEF = ["layerwise.epochs=1", "unrolled.epochs=1", "finetune.epochs=3", "threads=1", "device=cpu"]
BRIEF += ["cache=false", "report=false", "finetune.calibrate=false"]
QUICK = ["net=mlp", "net.widths=[24,16]", "labels=50", *BRIEF]


@cache
def configure(*overrides):
    return Composer(CONFIGS / "run.yaml").run(overrides)


def dense(*sizes, **options):
    return Stack(Dense(BlockSpec((a,), b, **options)) for a, b in pairwise(sizes)).double()


def conv(shape, *widths, **options):
    blocks = []
    for width in widths:
        blocks.append(Conv(BlockSpec(shape, width, **options)))
        shape = blocks[-1].out_shape
    return Stack(blocks).double()


def family(name, blocks, bounds=UNBOUNDED, category_sizes=(), outputs=1, **settings):
    """A shipped family with its YAML's settings, in float64."""
    shipped = configure(f"family={name}").family
    inputs = SimpleNamespace(kind=("table", "signal", "image")[len(blocks.in_shape) - 1])
    kind = locate(shipped.target, Family)
    return kind(
        Span(blocks, bounds, 0, category_sizes, outputs, inputs),
        kind.Settings.parse(shipped.model_extra | settings, "family."),
    ).double()


def rows(x):
    """Rows that come out in the type of x."""
    return Rows(x, x.device, (lambda batch: batch.to(x.dtype),))


def terms(objective, x, progress=0.0):
    return objective.loss(Batch(x, rows(x), torch.arange(len(x), device=x.device), progress))


def total(objective, x):
    return sum(terms(objective, x).values())


def minimise(objective, x, steps, lr):
    """Full-batch Adam, written here so that an oracle does not depend on the product's loop."""
    optimiser = torch.optim.Adam([*objective.span.blocks.parameters(), *objective.parameters()], lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        total(objective, x).backward()
        optimiser.step()
        schedule.step()
        with torch.no_grad():
            objective.constrain()


def correlated(count, size):
    """Float64 rows that float32 holds exactly, with well separated principal variances."""
    rotation = torch.linalg.qr(torch.randn(size, size)).Q
    return (torch.randn(count, size) * torch.linspace(3, 0.3, size) @ rotation + 1).double()


def dataset(x, y, classes=None, test_rows=100):
    bounds = (x.min().item(), x.max().item())
    preprocessing = ImageInputs(shape=x.shape[1:], scale=1, bounds=bounds)
    if x.dim() == 2:
        fitted = TableInputs.fit(as_source(x), {}, np.arange(len(x)))
        preprocessing = fitted.but(bounds=bounds)
    parts = (slice(test_rows, None), slice(test_rows))
    train, test = (Split(Rows(x[part], CPU), y[part].double()) for part in parts)
    return Dataset(train, test, preprocessing, classes and [str(c) for c in range(classes)])


def untrained(data, *overrides):
    config = plan.resolve(configure(*overrides), data)
    return config, StackedModel(config, data.preprocessing, data.classes)


def pretrained(data, *overrides):
    config, model = untrained(data, *overrides)
    pretrain(model, config, data, Callback())
    return model


def train_in(folder, data, config, callback=None):
    """A run on a `Dataset` that the test has made, going on from what `folder` holds."""
    inputs = SimpleNamespace(
        holdout=lambda _: data, with_initial_net=lambda config: config, initial_stack=None
    )
    cache = SimpleNamespace(load=lambda _: inputs)
    [outcome] = perform([RunSpec("", config, folder)], cache, callback or Callback())
    if outcome.error:
        raise outcome.error
    result, losses = outcome.record.as_json(), outcome.arrays.get("row_losses")
    return SimpleNamespace(result=result, row_losses=losses)


def run(data, folder, *overrides):
    folder.mkdir()
    return train_in(folder, data, configure(*overrides))


def compose_study(*overrides, inputs=None):
    """A comparison's own keys, and its arms with their controls."""
    inputs = inputs or ImageInputs(shape=(1, 28, 28), scale=255)
    composer = ArmComposer(Request.of("compare", overrides))
    study, arms = composer.study, composer.arms(composer.study.by_kind["table"])
    return study, with_controls(
        arms, composer.control(), study, composer.searched, inputs, lambda arm: {}
    )


def weights(folder, name="model"):
    return load_file(folder / f"{name}.safetensors")


def same(first, second, prefix=""):
    """Whether two state dicts agree bit for bit on the tensors whose names start with `prefix`."""
    names = [name for name in first if name.startswith(prefix)]
    assert names
    return all(torch.equal(first[name], second[name]) for name in names)


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def own_data(path, *overrides):
    return load_data(Composer(CONFIGS / "run.yaml").run([f"data.path={path}", *overrides]))


def shop(count=300, seed=0):
    """A table with a skewed price, a weight and a colour, which together decide the kind."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=count)
    return pd.DataFrame(
        {
            "price": (1500 * np.exp(kind + rng.normal(0, 0.15, count))).round(2),
            "poids é": (2.5 * kind + rng.normal(0, 0.3, count)).round(4),
            "colour": np.array(["red", "grün", "sky blue"])[kind],
            "kind": np.array(["None", "007", "yes, NA"])[kind],
        }
    )
