"""scikit-learn's RBM, in float32. Its chain is persistent, and it does not shuffle the rows."""

import math
import time
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_limits

from benchmarks.images import training_pixels
from benchmarks.work import HIDDEN, SGD_LR, Job, Trained


def train(job: Job, _: Path) -> Trained:
    x = training_pixels(job)
    rbm = BernoulliRBM(
        HIDDEN, learning_rate=SGD_LR, batch_size=job.batch_size, n_iter=job.epochs, random_state=0
    )
    with threadpool_limits(job.threads):
        began = time.perf_counter()
        rbm.fit(x)
        seconds = time.perf_counter() - began

    def reconstruct(x: np.ndarray) -> np.ndarray:
        return expit(rbm.transform(x) @ rbm.components_ + rbm.intercept_visible_)

    return Trained(seconds, job.epochs * math.ceil(len(x) / job.batch_size), reconstruct)
