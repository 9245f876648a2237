"""pretrain as a contender. Every key that decides the work is given, so no default can tilt it."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import pretrain
from benchmarks import work
from benchmarks.work import Job, Study, Trained
from pretrain.cli import main as cli

VARIANTS = {"default": [], "fp32": ["precision=fp32"], "eager": ["precision=fp32", "graphs=false"]}

# The peers learn from no guessed labels.
LABELS_ONLY = {"finetune.propagation": 0, "finetune.consistency": 0}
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
        **LABELS_ONLY,
    },
}


def train(variant: str, job: Job, out: Path) -> Trained:
    own = FAMILIES[job.family]
    (stage,) = own["stages"]
    section = "finetune" if stage == "joint" else stage
    settings = {
        "family": job.family,
        "data": "fashion_mnist",
        "data.root": job.folder,
        "hints": "none",
        "device": job.device,
        "threads": job.threads,
        **_stage(section, job.epochs, job.batch_size, work.ADAM_LR, "constant"),
        **own,
    }
    command(["run", *_keys(settings, variant, out)])
    result = json.loads((out / "result.json").read_bytes())
    model = cache(partial(pretrain.load, out))

    def reconstruct(x: np.ndarray) -> np.ndarray:
        images = 255 * x.reshape(-1, work.SIDE, work.SIDE)
        return np.reshape(model().reconstruct(images), x.shape) / 255

    steps = sum(record["steps"] for record in result["stages"])
    return Trained(result["seconds"][stage], steps, reconstruct, _precision(result["stages"]))


def command(arguments: Sequence[str]) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        status = cli.main(arguments)
    if status:
        raise RuntimeError(f"pretrain {' '.join(arguments)} failed:\n{errors.getvalue()}")


def study_arguments(variant: str, study: Study, out: Path) -> list[str]:
    """For the Python interpreter."""
    table = {"data.path": study.table, "data.target": study.target, **DENSE}
    table |= {"data.task": "classification", "data.test_share": study.test_share}
    digits = {"data": "digits", "net": "conv", "net.batch_norm": True, "net.pool": 2}
    digits |= {"net.kernel": study.kernel, "hints": "affine", "hints.flip": False}
    digits |= {f"hints.{key}": getattr(study, key) for key in ("shift", "rotate", "scale")}
    digits |= {f"hints.{key}": 0 for key in ("elastic", "crop", "colour", "cutout", "clean")}
    pretraining = study.pretraining_epochs, study.pretraining_batch, study.pretraining_lr
    finetune = study.finetune_epochs, study.finetune_batch, study.finetune_lr
    settings = {
        **(table if study.table else digits),
        "families": list(study.families),
        "labels": list(study.budgets),
        "seeds": study.seeds,
        "baselines": False,
        "time_matched": False,
        "trials": 0,
        "device": study.device,
        "stages": ["layerwise", "finetune"],
        "net.widths": study.widths,
        "net.activation": "relu",
        "family.tied": False,
        "family.likelihood": "gaussian",
        "family.corruption": "mask",
        "family.noise": study.noise,
        **_stage("layerwise", *pretraining, "one_cycle"),
        **_stage("finetune", *finetune, "one_cycle"),
        "finetune.hints": True,
        "finetune.encoder_lr": study.finetune_lr,
        "finetune.dropout": study.dropout,
        "finetune.input_noise": study.input_noise,
        "finetune.label_smoothing": study.label_smoothing,
        **LABELS_ONLY,
    }
    return ["-m", "pretrain", "compare", *_keys(settings, variant, out)]


def read_study(out: Path) -> dict[str, Any]:
    """The steps of all runs, with shared pretraining counted once, and their mean test error."""
    with (out / "runs.csv").open(encoding="utf-8-sig") as file:
        runs = list(csv.DictReader(file))
    records, errors = {}, []
    for run in runs:
        result = json.loads((out / run["folder"] / "result.json").read_bytes())
        errors.append(result["test"]["error"])
        for record in result["stages"]:
            part = record["block"] if record["stage"] == "layerwise" else run["labels"]
            records[run["arm"], run["seed"], record["stage"], part] = record
    return {
        "steps": sum(record["steps"] for record in records.values()),
        "error": float(np.mean(errors)),
        "precision": _precision(records.values()),
    }


def _precision(records: Iterable[dict[str, Any]]) -> str:
    used = {record["precision"] for record in records}
    return used.pop() if len(used) == 1 else "mixed"


def _stage(section: str, epochs: int, batch_size: int, lr: float, schedule: str) -> dict[str, Any]:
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
        "patience": "null",
        "hints": False,
    }
    return {f"{section}.{key}": value for key, value in settings.items()}


def _keys(settings: dict[str, Any], variant: str, out: Path) -> list[str]:
    keys = [f"{key}={value}" for key, value in settings.items()]
    return [*keys, *VARIANTS[variant], "cache=false", f"out={out}"]
