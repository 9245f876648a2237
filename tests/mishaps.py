"""A user's family that brings about a mishap in mid-training, and commands that may die of one."""

import multiprocessing
import os
import sys
from pathlib import Path

from helpers import QUICK, same, weights

from pretrain import cli

STUDY = (*QUICK, "seeds=2", "labels=20,50")
SOURCE = """
import os, signal, time
from pathlib import Path
from pretrain.families.ae import Autoencoder

class Fickle(Autoencoder):
    def prepare(self, rows):
        super().prepare(rows)
        if self.span.start:
            try:
                # Renaming succeeds in one process only.
                mishap = Path("mishap").rename("happened").read_text()
            except FileNotFoundError:
                return
            exec(mishap)
"""


def fickle():
    """The arguments for a family whose second block runs the code in ./mishap, once."""
    Path("mine/family").mkdir(parents=True)
    Path("mine/fickle.py").write_text(SOURCE)
    Path("mine/family/fickle.yaml").write_text("_target_: fickle.Fickle")
    sys.modules.pop("fickle", None)
    return "--config-dir=mine", "family=fickle"


def apart(*arguments, before=lambda: None):
    """The exit status of a command in a process of its own, whose id is in $OWNER."""

    def main():
        os.environ["OWNER"] = str(os.getpid())
        before()
        with Path("stderr").open("w", buffering=1) as sys.stderr:
            os._exit(cli.main(arguments))

    process = multiprocessing.get_context("fork").Process(target=main)
    process.start()
    process.join(120)
    process.kill()
    return process.exitcode


def assert_same_study(first, second):
    assert (first / "summary.csv").read_bytes() == (second / "summary.csv").read_bytes()
    runs = [path.relative_to(first) for path in first.glob("runs/*/*/*")]
    assert runs
    assert all(same(weights(first / run), weights(second / run)) for run in runs)
