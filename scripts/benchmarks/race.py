"""Contenders take turns, each in processes of its own, so that none changes another's heap."""

import json
import pkgutil
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import processes
from benchmarks.images import reconstruction_error
from benchmarks.work import Job, Study

PLAIN, GRAPHS = "plain PyTorch", "plain PyTorch, CUDA graphs"
# The shares of the agreed training between which the search for the peer's error stays.
LEAST_SHARE, MOST_SHARE = 1 / 16, 4
WARM_UP_BATCHES = 5


class Peer(NamedTuple):
    name: str
    package: str
    trainer: str
    devices: tuple[str, ...] = ("cpu",)
    # False if it trains another model, whose error cannot be compared.
    same_model: bool = True


def _plain(family: str) -> list[Peer]:
    return [
        Peer(PLAIN, "torch", f"plain:{family}", ("cpu", "cuda")),
        Peer(GRAPHS, "torch", f"plain:replayed_{family}", ("cuda",)),
    ]


# Ratios are to the first of a row's peers that runs.
PEERS = {
    "dae": [*_plain("dae"), Peer("ClustPy", "clustpy", "clustpy_dae:train", same_model=False)],
    "vae": [Peer("pythae", "pythae", "pythae_vae:train")],
    "rbm": [Peer("scikit-learn", "sklearn", "sklearn_rbm:train")],
    "swwae": _plain("swwae"),
}

# One turn's seconds, error and precision, and `wall`, the seconds of the whole command.
# Where they are known, also its steps, rows and multiply-adds.
Trial = dict[str, Any]


@dataclass
class Contender:
    name: str
    # From a path that does not exist yet, for its output.
    turn: Callable[..., Trial]
    same_model: bool = True
    trials: list[Trial] = field(default_factory=list)
    # The shortest training that reached the first contender's error, if one did.
    to_error: Trial | None = None
    failure: str = ""


def product_name(variant: str) -> str:
    return f"pretrain, {variant}"


def race_job(job: Job, variants: Sequence[str], repeats: int, scratch: Path) -> list[Contender]:
    """Each contender keeps its process, so its first turn is cold and the others are steady."""

    def turn(process: Executor, trainer: Sequence[str], out: Path, share: float = 1) -> Trial:
        return process.submit(_train, trainer, job.scaled(share), out, time.time()).result()

    with ExitStack() as stack:

        def contender(name: str, *trainer: str, same_model: bool = True) -> Contender:
            process = stack.enter_context(processes.fresh_process())
            return Contender(name, partial(turn, process, trainer), same_model)

        contenders = []
        for peer in (peer for peer in PEERS[job.family] if job.device in peer.devices):
            if find_spec(peer.package):
                trainer = f"benchmarks.peers.{peer.trainer}"
                contenders.append(contender(peer.name, trainer, same_model=peer.same_model))
            else:
                print(f"{peer.name} is not installed, and is left out", file=sys.stderr)
        contenders += [contender(product_name(v), "benchmarks.product:train", v) for v in variants]
        first, *others = _alternate(contenders, repeats, scratch)
        for number, other in enumerate(others):
            if first.trials and other.trials and other.same_model:
                goal = first.trials[-1]["error"]
                other.to_error = _time_to_error(other, goal, scratch / f"search-{number}")
        return contenders


def _time_to_error(contender: Contender, goal: float, scratch: Path) -> Trial | None:
    """Halve or double the training until the error crosses `goal`, then try once in between."""
    trials = {1.0: contender.trials[-1]}

    def reaches(share: float) -> bool:
        if share not in trials:
            trials[share] = contender.turn(scratch / f"{share:g}", share)
        return trials[share]["error"] <= goal

    factor = 0.5 if reaches(1) else 2
    share = factor
    while LEAST_SHARE <= share <= MOST_SHARE:
        if reaches(share) != reaches(1):
            reaches(share / factor**0.5)
            break
        share *= factor
    enough = [share for share in trials if reaches(share)]
    return trials[min(enough)] | {"share": min(enough)} if enough else None


def race_study(
    study: Study, variants: Sequence[str], repeats: int, scratch: Path
) -> list[Contender]:
    """Every turn is a new process, and its time includes its imports."""

    def turn(module: str, variant: str, out: Path) -> Trial:
        arguments = ["-m", f"benchmarks.{module}", json.dumps(asdict(study)), variant, str(out)]
        seconds = processes.time_python(arguments)
        return json.loads(out.read_bytes()) | {"seconds": seconds, "wall": seconds}

    contenders = [Contender(PLAIN, partial(turn, "peers.plain_study", "eager"))]
    if study.device == "cuda":
        contenders.append(Contender(GRAPHS, partial(turn, "peers.plain_study", "graphs")))
    contenders += [Contender(product_name(v), partial(turn, "product_study", v)) for v in variants]
    return _alternate(contenders, repeats, scratch)


def race_busy(epochs: int | None, repeats: int, scratch: Path) -> list[Contender]:
    """The default run of the command line, which has a core less when a process spins beside it."""
    keys = [f"{stage}.epochs={epochs}" for stage in ("layerwise", "finetune")] if epochs else []

    def alone(out: Path) -> Trial:
        command = ["-m", "pretrain", "run", "device=cpu", "cache=false", *keys, f"out={out}"]
        seconds = processes.time_python(command)
        result = json.loads((out / "result.json").read_bytes())
        facts = {"error": result["test"]["error"], "precision": result["precision"]}
        return facts | {"seconds": seconds, "wall": seconds}

    def beside(out: Path) -> Trial:
        with processes.busy_process():
            return alone(out)

    contenders = [Contender("alone", alone), Contender("beside a busy process", beside)]
    return _alternate(contenders, repeats, scratch)


def _alternate(contenders: list[Contender], repeats: int, scratch: Path) -> list[Contender]:
    for turn in range(repeats):
        for number, contender in enumerate(contenders):
            if contender.failure:
                continue
            try:
                # Sampling takes a little of a core, so only the cold turn bears it.
                with ExitStack() as stack:
                    gigabytes = [] if turn else stack.enter_context(processes.memory_samples())
                    trial = contender.turn(scratch / f"turn-{turn}-{number}")
            except Exception as error:
                # The other contenders' figures are still worth having.
                print(f"{contender.name}: {error}", file=sys.stderr)
                last_line = (str(error).splitlines() or [repr(error)])[-1]
                contender.failure = f"failed: {last_line[:100]}"
            else:
                contender.trials.append(trial | {"gigabytes": max(gigabytes, default=None)})
    return contenders


def _train(trainer: Sequence[str], job: Job, out: Path, asked: float) -> Trial:
    """Runs in the contender's process, which imports the trainer only now."""
    name, *options = trainer
    train = partial(pkgutil.resolve_name(name), *options)
    # A process's first steps load libraries and choose kernels, which is no part of training.
    train(replace(job, epochs=1, images=min(job.images, WARM_UP_BATCHES * job.batch_size)), out)
    trained = train(job, out)
    wall = time.time() - asked
    return {
        "seconds": trained.seconds,
        "wall": wall,
        "steps": trained.steps,
        "rows": job.rows,
        "multiply_adds": job.multiply_adds,
        "error": reconstruction_error(trained.reconstruct, job),
        "precision": trained.precision,
    }
