"""Refusing a network that cannot train, before anything is allocated."""

import torch

from pretrain.config.run import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.errors import UserError
from pretrain.nets.stack import Stack
from pretrain.training import hardware
from pretrain.training.model import meta_model

# Weights, gradients, Adam's two moments and the last good checkpoint, in fp32.
BYTES_PER_PARAMETER = 20
# The probe's square matrix and its factor in fp64, and a product in fp32.
PROBE_BYTES_PER_ENTRY = 20


def check_network(config: RunConfig, data: Dataset) -> Stack:
    """Build the model on the meta device, so that bad settings raise before any allocation."""
    model = meta_model(config, data.preprocessing, data.classes)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    needed = parameters * BYTES_PER_PARAMETER
    _check_memory(config, needed, f"training {parameters:,} parameters", "smaller net.widths")
    for stage, family in model.families.items():
        if getattr(config, stage.section).patience and not family.loss_measures_fit:
            raise UserError(
                f"this family's loss does not measure fit; use {stage.section}.patience=null"
            )
    sizes = [getattr(config, stage.section).batch_size for stage in model.families]
    sizes += [config.finetune.batch_size, config.joint.batch_size]
    if config.finetune.self_trains:
        sizes.append(config.finetune.unlabelled_batch_size)
    if config.net.batch_norm and 1 in sizes:
        raise UserError("batch norm needs a batch_size of at least 2; or set net.batch_norm=false")
    return model.stack


def check_candidates(config: RunConfig, stack: Stack) -> None:
    count = len(config.finetune.candidates)
    parameters = sum(parameter.numel() for parameter in stack.parameters())
    work = f"training {count} candidates of {parameters:,} parameters"
    remedy = "smaller net.widths or 'finetune.candidates=[]'"
    _check_memory(config, count * parameters * BYTES_PER_PARAMETER, work, remedy)


def check_probe(config: RunConfig, labels: int, stack: Stack) -> None:
    views, features = labels * int(config.probe.views), stack.feature_count
    needed = PROBE_BYTES_PER_ENTRY * min(views, features) * features
    work = f"a probe of {features:,} features on {views:,} views"
    _check_memory(config, needed, work, "smaller net.widths or fewer probe.views")


def _check_memory(config: RunConfig, needed: int, work: str, remedy: str) -> None:
    memory = hardware.memory_bytes(torch.device(config.device))
    if needed > memory:
        raise UserError(
            f"{work} takes {needed / 1e9:,.0f} GB and {config.device} has {memory / 1e9:,.0f} GB; "
            f"use {remedy}"
        )
