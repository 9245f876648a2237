"""Jobs on a Slurm cluster, through submitit. They share the study's folder with this process."""

import getpass
import hashlib
import io
import math
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError

from pretrain.config.study import WorkersConfig
from pretrain.errors import Unfinished, UserError, say
from pretrain.studies.bench import DataCache
from pretrain.studies.jobs import Job, Meter
from pretrain.studies.run import Outcome

POLL_SECONDS = 0.3
# The queue is a service that the whole cluster shares, so it is asked less often.
QUEUE_SECONDS = 10
# Slurm's usual limit on the size of a job array.
MAX_ARRAY = 1000
WARNING_SECONDS = 30


def require_slurm() -> None:
    if not all(map(shutil.which, ("sbatch", "srun", "squeue", "scancel"))):
        raise UserError("Slurm's commands are not on the PATH; run this on a login node")


@contextmanager
def own_jobs(folder: Path) -> Iterator[str]:
    """The name of the jobs that work in `folder`. Earlier ones end first; a stop cancels all."""
    name = f"pretrain-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:10]}"
    try:
        if earlier := _queued(name):
            say(f"Waiting for {len(earlier)} Slurm jobs named {name}, from an earlier command")
            began = time.monotonic()
            while _queued(name) != set():
                time.sleep(min(QUEUE_SECONDS, POLL_SECONDS + (time.monotonic() - began) / 4))
        yield name
    except BaseException:
        # submitit ignores the SIGTERM of a plain cancellation, taking it for a preemption.
        for which in (["--state=PENDING"], ["--state=RUNNING", "--signal=INT"], []):
            subprocess.run(["scancel", *_named(name), *which], capture_output=True)
        raise


class Cluster:
    def __init__(self, settings: WorkersConfig, threads: int, folder: Path, name: str) -> None:
        slurm, self.name = settings.slurm, name
        self.executor = submitit.SlurmExecutor(folder / "slurm", max_num_timeout=slurm.requeues)
        self.executor.update_parameters(
            job_name=name,
            partition=slurm.partition,
            account=slurm.account,
            time=slurm.minutes,
            cpus_per_task=threads,
            gpus_per_node=slurm.gpus or None,
            mem=slurm.memory_gb and f"{math.ceil(1024 * slurm.memory_gb)}M",
            array_parallelism=MAX_ARRAY if settings.workers == "auto" else settings.workers,
            signal_delay_s=WARNING_SECONDS,
            stderr_to_stdout=True,
            additional_parameters=slurm.options,
        )

    def map(
        self, jobs: Sequence[Job], advance: Callable[[float], None]
    ) -> Iterator[tuple[Job, list[Outcome]]]:
        for start in range(0, len(jobs), MAX_ARRAY):
            batch = jobs[start : start + MAX_ARRAY]
            yield from self._collect(dict(zip(self._submit(batch), batch, strict=True)), advance)

    def _submit(self, jobs: Sequence[Job]) -> list[Any]:
        try:
            # submitit prints the refusal as well as raising it.
            with redirect_stderr(io.StringIO()):
                return self.executor.map_array(_Requeued(sys.path), jobs)
        except FailedJobError as error:
            reason = " ".join(str(error).replace("sbatch: error:", "").split())
            raise UserError(f"Slurm refused the jobs ({reason}); check the slurm keys") from error

    def _collect(
        self, waiting: dict[Any, Job], advance: Callable[[float], None]
    ) -> Iterator[tuple[Job, list[Outcome]]]:
        """By result files and squeue, since many clusters keep no accounts for sacct to read."""
        asked, absent = time.monotonic(), set[Any]()
        while waiting:
            time.sleep(POLL_SECONDS)
            for sent in [sent for sent in waiting if sent.paths.result_pickle.exists()]:
                yield waiting.pop(sent), _result(sent)
            advance(0)
            if waiting and time.monotonic() - asked > QUEUE_SECONDS:
                # Absent twice: a shared file system may be slow to show a result.
                if absent >= waiting.keys():
                    raise _lost(next(iter(waiting)))
                queued, asked = _queued(self.name), time.monotonic()
                absent = {s for s in waiting if queued is not None and s.job_id not in queued}


class _Requeued(submitit.helpers.Checkpointable):
    """A job that submitit puts back in the queue when it is preempted or runs out of time."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = list(paths)

    def __call__(self, job: Job) -> list[Outcome] | Exception:
        sys.path.extend(path for path in self.paths if path not in sys.path)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        requeue: Any = signal.getsignal(warning := submitit.JobEnvironment._usr_sig())

        def requeue_or_exit(*arguments: object) -> None:
            try:
                requeue(*arguments)
            except UncompletedJobError as error:
                # As an exception, it would be recorded as the failure of the run that it hit.
                sys.exit(str(error))

        signal.signal(warning, requeue_or_exit)
        try:
            return job.work(DataCache(), Meter())
        except (OSError, UserError, Unfinished) as error:
            return error


def _result(sent: Any) -> list[Outcome]:
    try:
        result = sent.result()
    except FailedJobError as error:
        raise _lost(sent) from error
    if isinstance(result, Exception):
        raise result
    return result


def _lost(sent: Any) -> Unfinished:
    return Unfinished(f"Slurm job {sent.job_id} ended without a result; see {sent.paths.stdout}")


def _named(name: str) -> list[str]:
    return [f"--name={name}", f"--user={getpass.getuser()}"]


def _queued(name: str) -> set[str] | None:
    """The ids of the jobs that wait or run; None if Slurm did not answer."""
    command = ["squeue", "--noheader", "--array", "--format=%i", *_named(name)]
    done = subprocess.run(command, capture_output=True, text=True)
    return None if done.returncode else set(done.stdout.split())
