"""Contenders take turns, each in processes of its own, so that none changes another's heap."""

import json
import pkgutil
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import processes
from benchmarks.images import reconstruction_error
from benchmarks.work import Job, Study

PLAIN = "plain PyTorch"


class Peer(NamedTuple):
    name: str
    package: str
    trainer: str


# Ratios are to the first of a row's peers that runs.
PEERS = {
    "dae": [Peer("ClustPy", "clustpy", "clustpy_dae:train"), Peer(PLAIN, "torch", "plain:dae")],
    "vae": [Peer("pythae", "pythae", "pythae_vae:train")],
    "rbm": [Peer("scikit-learn", "sklearn", "sklearn_rbm:train")],
    "swwae": [Peer(PLAIN, "torch", "plain:swwae")],
}

# One turn's seconds, steps, error and precision, and `wall`, the seconds of the whole command.
Trial = dict[str, Any]


@dataclass
class Contender:
    name: str
    # From a path that does not exist yet, for its output.
    turn: Callable[[Path], Trial]
    turns: int
    trials: list[Trial] = field(default_factory=list)


def product_name(variant: str) -> str:
    return f"pretrain, {variant}"


def race_job(job: Job, variants: Sequence[str], repeats: int, scratch: Path) -> list[Contender]:
    """Each contender keeps its process, so its first turn is cold and the others are steady."""
    entries: list[tuple[str, str, tuple[str, ...]]] = []
    for peer in PEERS[job.family]:
        if job.device != "cpu" and peer.name != PLAIN:
            continue
        if find_spec(peer.package):
            entries.append((peer.name, f"benchmarks.peers.{peer.trainer}", ()))
        else:
            print(f"{peer.name} is not installed, and is left out", file=sys.stderr)
    entries += [(product_name(v), "benchmarks.product:train", (v,)) for v in variants]

    with ExitStack() as stack:

        def contender(name: str, trainer: str, options: tuple[str, ...]) -> Contender:
            process = stack.enter_context(processes.fresh_process())

            def turn(out: Path) -> Trial:
                return process.submit(_train, trainer, options, job, out, time.time()).result()

            return Contender(name, turn, repeats)

        return _alternate([contender(*entry) for entry in entries], scratch)


def race_study(
    study: Study, variants: Sequence[str], repeats: int, scratch: Path
) -> list[Contender]:
    """Every turn is a new process. Studies are long, so pretrain's other variants run once."""
    from benchmarks import product

    def plain(out: Path) -> Trial:
        arguments = ["-m", "benchmarks.peers.plain_study", json.dumps(asdict(study)), str(out)]
        seconds = processes.time_python(arguments)
        return json.loads(out.read_bytes()) | {"seconds": seconds, "wall": seconds}

    def own(variant: str, out: Path) -> Trial:
        arguments = product.study_arguments(variant, study, out)
        seconds = processes.time_python(arguments)
        return product.read_study(out) | {"seconds": seconds, "wall": seconds}

    contenders = [Contender(PLAIN, plain, repeats)] + [
        Contender(product_name(v), partial(own, v), repeats if v == "default" else 1)
        for v in variants
    ]
    return _alternate(contenders, scratch)


def _alternate(contenders: list[Contender], scratch: Path) -> list[Contender]:
    for turn in range(max(contender.turns for contender in contenders)):
        for number, contender in enumerate(contenders):
            if turn >= contender.turns:
                continue
            # Sampling takes a little of a core, so only the cold turn bears it.
            with ExitStack() as stack:
                gigabytes = [] if turn else stack.enter_context(processes.memory_samples())
                trial = contender.turn(scratch / f"turn-{turn}-{number}")
            contender.trials.append(trial | {"gigabytes": max(gigabytes, default=None)})
            print(f"  {contender.name}: {trial['seconds']:.2f} s", file=sys.stderr)
    return contenders


def _train(trainer: str, options: tuple[str, ...], job: Job, out: Path, asked: float) -> Trial:
    """Runs in the contender's process, which imports the trainer only now."""
    trained = pkgutil.resolve_name(trainer)(*options, job, out)
    wall = time.time() - asked
    return {
        "seconds": trained.seconds,
        "wall": wall,
        "steps": trained.steps,
        "error": reconstruction_error(trained.reconstruct, job.folder),
        "precision": trained.precision,
    }
