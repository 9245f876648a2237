"""What each `auto` stands for. The rules see the kind and the size of the data, never its name."""

import math
from typing import NamedTuple, TypeVar

from pretrain.config.run import RunConfig
from pretrain.config.stages import Candidate, FinetuneConfig, ProbeConfig, StageConfig
from pretrain.data.batches import steps_per_epoch
from pretrain.data.dataset import Dataset
from pretrain.data.kinds import Inputs
from pretrain.errors import UserError
from pretrain.training.job import count_steps

Settings = TypeVar("Settings", bound=StageConfig)

# lr · weight_decay · steps: how often a weight is forgotten over a stage at the peak rate.
DECAY_LIFETIMES = 8
MAX_DECAY_PER_STEP = 0.02
NOISE_SAMPLE_ROWS = 200
MANY_INPUTS = 2000
# The probe takes up to this many views of each row, while they come to at most this many in all.
# With more labels, further views gain next to nothing.
PROBE_VIEWS = 8
PROBE_VIEWS_IN_ALL = 2048


class Recipe(NamedTuple):
    """What the `auto`s of fine-tuning stand for with one kind of data or network."""

    effort: float = 45.0
    dropout: float = 0.3
    label_smoothing: float = 0.1


# The average of several networks makes up for shorter training.
TABLE_RECIPE = Recipe(effort=30.0)
RESNET_RECIPE = Recipe(effort=80.0, dropout=0.0, label_smoothing=0.2)


def default_stage(name: str, settings: Settings, rows: int, inputs: Inputs) -> Settings:
    """About effort · √rows steps: many passes over a few rows, and at least one over many."""
    epoch_steps = steps_per_epoch(rows, settings.batch_size)
    if settings.steps:
        # Just short, since a fraction of a step is rounded up.
        epochs = (settings.steps - 0.25) / epoch_steps
        if settings.epochs != "auto" and count_steps(settings, rows) != settings.steps:
            raise UserError(
                f"{name}.steps={settings.steps} and {name}.epochs={settings.epochs:g} disagree; "
                f"set {name}.epochs=auto or {name}.steps=null"
            )
        settings = settings.fill(epochs=epochs)
    # A table's steps are cheap.
    settings = settings.fill(effort=4.0 if inputs.kind == "image" else 10.0)
    epochs = float(settings.effort) * math.sqrt(rows) / epoch_steps
    settings = settings.fill(epochs=float(max(1, round(epochs))))
    per_step = min(MAX_DECAY_PER_STEP, DECAY_LIFETIMES / count_steps(settings, rows))
    return settings.fill(weight_decay=_rounded(per_step / settings.lr))


def default_probe(config: RunConfig, labels: int) -> ProbeConfig:
    views = max(1, min(PROBE_VIEWS, PROBE_VIEWS_IN_ALL // labels)) if config.hints.active else 1
    return config.probe.but(views=views) if config.probe.views == "auto" else config.probe


def default_calibrate(config: RunConfig, data: Dataset) -> bool:
    """Numbers have no probabilities, a probe calibrates itself, and resnets are slow to repeat."""
    if data.classes is None or config.supervised_stage == "probe":
        return False
    return config.net.block != "resnet"


def default_finetune(config: RunConfig, data: Dataset, labels: int) -> FinetuneConfig:
    """`labels` is how many rows are fitted."""
    asked, inputs = config.finetune, data.preprocessing
    table = inputs.kind == "table"
    if asked.shortcut is True and not table:
        raise UserError("finetune.shortcut reads a table's numeric columns; set it to auto")
    if inputs.kind == "text" and (asked.input_noise not in ("auto", 0) or asked.selective_noise):
        raise UserError("words cannot take Gaussian noise; set finetune.input_noise=0")
    # Frozen or absent blocks ask for a linear model on their codes, and get no more than that.
    adapts = table and not asked.freeze and config.net.block != "identity"
    recipe = TABLE_RECIPE if table else Recipe()
    if config.net.block == "resnet":
        recipe = RESNET_RECIPE
    settings = asked.fill(effort=recipe.effort, shortcut=adapts)
    has_candidates = adapts if asked.candidates == "auto" else bool(asked.candidates)
    settings = default_stage("finetune", settings, labels, inputs).fill(
        dropout=recipe.dropout,
        input_noise=_input_noise(config, data, labels),
        label_smoothing=_label_smoothing(config, data, recipe.label_smoothing),
        encoder_lr=_encoder_lr(config, labels, inputs.kind, has_candidates),
    )
    candidates = _candidates(asked, settings) if adapts else []
    if inputs.shape[0] > MANY_INPUTS:
        # Each network is slow here, and most inputs are likely not to matter.
        candidates = [*candidates[:1], *candidates[-1:]]
    return settings.fill(candidates=candidates)


def _candidates(asked: FinetuneConfig, usual: FinetuneConfig) -> list[Candidate]:
    """No one recipe suits all tables, and a hundred labels cannot choose one, so four are averaged.

    They differ only in settings that were left to `auto`.
    """
    noise, decay = float(usual.input_noise), float(usual.weight_decay)
    variations: list[dict[str, float]] = [
        {},
        # Blocks that hardly move: what pretraining found, or random features.
        {"encoder_lr": usual.lr / 50},
        # A close fit of the inputs that matter.
        {"dropout": 0.1, "weight_decay": decay / 2, "input_noise": noise / 2, "selective_noise": 2},
        # For weak signal among many inputs that do not matter.
        {"selective_noise": 5},
    ]
    given = {key for key in Candidate.model_fields if getattr(asked, key) != "auto"}
    if asked.encoder_share != "auto":
        given.add("encoder_lr")
    if "input_noise" not in given and not asked.selective_noise:
        given.remove("selective_noise")
    return [
        Candidate(**{key: _rounded(value) for key, value in each.items() if key not in given})
        for each in variations
    ]


def _input_noise(config: RunConfig, data: Dataset, labels: int) -> float:
    kind = data.preprocessing.kind
    if kind == "table":
        return _rounded(min(0.3, 3 / math.sqrt(labels)))
    augments = config.hints.active and config.finetune.hints
    if kind == "image" and config.net.block == "dense" and not augments:
        # Nothing else would keep a dense network from learning the pixels by heart.
        return _rounded(data.pool.spaced(NOISE_SAMPLE_ROWS).tensor().std().item(), digits=1)
    return 0.0


def _label_smoothing(config: RunConfig, data: Dataset, usual: float) -> float:
    """Less where a class is rare, so that it adds at most a fifth to that class's probability."""
    if data.classes is None:
        return usual
    counts = data.labelled(config.labels, config.seed).targets.long().bincount()
    rarest = counts[counts > 0].min().item() / counts.sum().item()
    return min(usual, _rounded(0.2 * len(data.classes) * rarest, digits=1))


def _encoder_lr(config: RunConfig, labels: int, kind: str, has_candidates: bool) -> float:
    lr, least = config.finetune.lr, config.finetune.encoder_share
    if not (config.pretraining_stages or config.init):
        return lr
    if least == "auto":
        # Candidates cover low rates too, so that a pretrained arm gets just what its control gets.
        # On signals, pretrained blocks that fine-tune slowly have a far higher error.
        least = 1 if has_candidates or kind == "signal" else config.finetune.default_share
    # A few labels soon overwrite what a stack has learned; many can improve on it.
    share = max(least, (labels / (1000 if kind == "table" else 2500)) ** 2)
    return _rounded(share * lr) if share < 1 else lr


def _rounded(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")
