"""pythae's VAE and trainer, around networks of the agreed size."""

import logging
import time
from pathlib import Path

import torch
from pythae.data.datasets import BaseDataset
from pythae.models import VAE, VAEConfig
from pythae.models.base.base_utils import ModelOutput
from pythae.models.nn import BaseDecoder, BaseEncoder
from pythae.trainers import BaseTrainer, BaseTrainerConfig
from torch import Tensor, nn

from benchmarks.peers.plain import on_arrays, training_images
from benchmarks.work import ADAM_LR, HIDDEN, LATENT, PIXELS, Job, Trained


class Encoder(BaseEncoder):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(PIXELS, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2 * LATENT)
        )

    def forward(self, x: Tensor) -> ModelOutput:
        mean, log_variance = self.layers(x).chunk(2, 1)
        return ModelOutput(embedding=mean, log_covariance=log_variance)


class Decoder(BaseDecoder):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(LATENT, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, PIXELS), nn.Sigmoid()
        )

    def forward(self, z: Tensor) -> ModelOutput:
        return ModelOutput(reconstruction=self.layers(z))


def train(job: Job, out: Path) -> Trained:
    logging.disable(logging.INFO)
    x = training_images(job)
    config = VAEConfig(input_dim=(PIXELS,), latent_dim=LATENT, reconstruction_loss="bce")
    model = VAE(config, Encoder(), Decoder())
    settings = BaseTrainerConfig(
        output_dir=str(out),
        num_epochs=job.epochs,
        learning_rate=ADAM_LR,
        per_device_train_batch_size=job.batch_size,
        no_cuda=True,
    )
    trainer = BaseTrainer(model, BaseDataset(x, torch.zeros(len(x))), training_config=settings)
    began = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - began

    def reconstruct(x: Tensor) -> Tensor:
        return model.decoder(model.encoder(x).embedding).reconstruction

    steps = job.epochs * len(trainer.train_loader)
    return Trained(seconds, steps, on_arrays(reconstruct, job.device))
