"""ClustPy's greedy stack. It leaves out the activation inside the pair that it is training."""

import time
from functools import partial
from pathlib import Path

from clustpy.deep import get_dataloader
from clustpy.deep.neural_networks import StackedAutoencoder
from torch import nn

from benchmarks import work
from benchmarks.peers.plain import masked, on_arrays, training_images
from benchmarks.work import Job, Trained


def train(job: Job, _: Path) -> Trained:
    batches = get_dataloader(training_images(job), job.batch_size)
    model = StackedAutoencoder([work.PIXELS, *work.DAE_WIDTHS], activation_fn=nn.ReLU)
    began = time.perf_counter()
    model.layerwise_training(
        job.epochs,
        {"lr": work.ADAM_LR},
        dataloader=batches,
        corruption_fn=partial(masked, share=work.DAE_NOISE),
    )
    seconds = time.perf_counter() - began
    lowest = nn.Sequential(model.encoder.block[0], model.decoder.block[-1])
    steps = len(work.DAE_WIDTHS) * job.epochs * len(batches)
    return Trained(seconds, steps, on_arrays(lowest, job.device))
