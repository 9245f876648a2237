"""A comparison by pretrain: python -m benchmarks.product_study STUDY_JSON VARIANT RESULT_FILE"""

import json
import sys
from pathlib import Path
from typing import Any

import pretrain
from benchmarks.product import COMMON, DENSE, VARIANTS, one_precision, stage_keys
from benchmarks.work import Study


def settings(study: Study) -> dict[str, Any]:
    digits = {"net": "conv", "net.batch_norm": True, "net.pool": 2, "net.kernel": study.kernel}
    digits |= {"hints": "affine", "hints.flip": False}
    digits |= {f"hints.{key}": getattr(study, key) for key in ("shift", "rotate", "scale")}
    digits |= {f"hints.{key}": 0 for key in ("elastic", "crop", "colour", "cutout", "clean")}
    pretraining = study.pretraining_epochs, study.pretraining_batch, study.pretraining_lr
    finetune = study.finetune_epochs, study.finetune_batch, study.finetune_lr
    return {
        **(DENSE if study.table else digits),
        "data.task": "classification",
        "families": list(study.families),
        "labels": list(study.budgets),
        "seeds": study.seeds,
        "folds": study.folds,
        "baselines": False,
        "self_training": False,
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
        **stage_keys("layerwise", *pretraining, "one_cycle"),
        **stage_keys("finetune", *finetune, "one_cycle"),
        "finetune.hints": True,
        "finetune.encoder_lr": study.finetune_lr,
        "finetune.candidates": [{"encoder_lr": rate} for rate in study.encoder_rates],
        "finetune.dropout": study.dropout,
        "finetune.input_noise": study.input_noise,
        "finetune.label_smoothing": study.label_smoothing,
    }


def compare(study: Study, variant: str) -> dict[str, Any]:
    result = pretrain.compare(study.data, overrides=COMMON | settings(study) | VARIANTS[variant])
    return {
        "error": float(result.summary["mean"].mean()),
        "precision": one_precision(stage.precision for stage in result.best.run.record.stages),
    }


if __name__ == "__main__":
    study_json, variant, out = sys.argv[1:]
    Path(out).write_text(json.dumps(compare(Study(**json.loads(study_json)), variant)))
