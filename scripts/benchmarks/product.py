"""pretrain as a contender. Every key that decides the work is given, so no default can tilt it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import pretrain
from benchmarks import images, work
from benchmarks.work import Job, Trained

VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "fp32": {"precision": "fp32"},
    "eager": {"precision": "fp32", "graphs": False},
}
# The peers have plain layers, and learn from no guessed labels.
COMMON = {
    "net.standardise": False,
    "net.readout": "top",
    "finetune.propagation": 0,
    "finetune.consistency": 0,
    "finetune.selective_noise": 0,
    "finetune.shortcut": False,
    "finetune.candidates": [],
    "cache": False,
    "report": False,
}
DENSE = {"net": "mlp", "net.batch_norm": False}
FAMILIES: dict[str, dict[str, Any]] = {
    "dae": DENSE
    | {
        "stages": ["layerwise"],
        "net.widths": work.DAE_WIDTHS,
        "net.activation": ["relu", "relu", "relu", "linear"],
        "family.tied": False,
        "family.likelihood": "gaussian",
        "family.corruption": "mask",
        "family.noise": work.DAE_NOISE,
    },
    "vae": DENSE
    | {
        "stages": ["unrolled"],
        "net.widths": [work.HIDDEN],
        "net.activation": "relu",
        "family.likelihood": "bernoulli",
        "family.latent": work.LATENT,
        "family.samples": 1,
        "family.kl_weight": 1,
        "family.importance_samples": 1,
    },
    "rbm": DENSE
    | {
        "stages": ["layerwise"],
        "net.widths": [work.HIDDEN],
        "net.activation": "sigmoid",
        "family.likelihood": "bernoulli",
        "family.steps": 1,
        "family.persistent": True,
        "layerwise.optimizer": "sgd",
        "layerwise.lr": work.SGD_LR,
        "layerwise.momentum": 0,
    },
    "swwae": {
        "stages": ["joint"],
        "labels": "all",
        "net": "conv",
        "net.widths": [work.MAPS] * len(work.KERNELS),
        "net.kernel": work.KERNELS,
        "net.pool": 2,
        "net.activation": "relu",
        "net.batch_norm": False,
        "family.tied": False,
        "family.likelihood": "gaussian",
        "family.pooling": "hard",
        "family.unpool": True,
        "family.rec_weight": 1,
        "family.mid_weight": work.MID_WEIGHT,
        "joint.weight": 1,
        "joint.batch_size": work.BATCH_SIZES["swwae"],
        "finetune.encoder_lr": work.ADAM_LR,
        "finetune.dropout": 0,
        "finetune.input_noise": 0,
        "finetune.label_smoothing": 0,
        "finetune.calibrate": False,
    },
}


def train(variant: str, job: Job, _: Path) -> Trained:
    own = FAMILIES[job.family]
    (stage,) = own["stages"]
    section = "finetune" if stage == "joint" else stage
    settings = {
        "family": job.family,
        "data.task": "classification" if stage == "joint" else "none",
        "data.test_share": 0,
        "hints": "none",
        "device": job.device,
        "threads": job.threads,
        **stage_keys(section, job.epochs, job.batch_size, work.ADAM_LR, "constant"),
    }
    pixels = images.training_bytes(job).reshape(-1, work.SIDE, work.SIDE)
    data = (pixels, images.training_labels(job)) if stage == "joint" else pixels
    result = pretrain.run(data, overrides=COMMON | settings | own | VARIANTS[variant])

    def reconstruct(x: np.ndarray) -> np.ndarray:
        given = 255 * x.reshape(-1, work.SIDE, work.SIDE)
        return np.reshape(result.model.reconstruct(given, check_scale=False), x.shape) / 255

    stages = result.record.stages
    precision = one_precision(record.precision for record in stages)
    steps = sum(record.steps for record in stages)
    return Trained(result.record.seconds[stage], steps, reconstruct, precision)


def one_precision(precisions: Iterable[str | None]) -> str:
    used = set(filter(None, precisions))
    return used.pop() if len(used) == 1 else "mixed"


def stage_keys(
    section: str, epochs: int, batch_size: int, lr: float, schedule: str
) -> dict[str, Any]:
    settings = {
        "epochs": epochs,
        "batch_size": batch_size,
        "lr": lr,
        "schedule": schedule,
        "optimizer": "adam",
        "momentum": 0.9,
        "weight_decay": 0,
        "l2": 0,
        "weight_elimination": 0,
        "clip": 0,
        "patience": None,
        "hints": False,
    }
    return {f"{section}.{key}": value for key, value in settings.items()}
