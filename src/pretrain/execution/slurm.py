"""Jobs on a Slurm cluster, through submitit. They share the study's folder with this process."""

import getpass
import hashlib
import io
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError

from pretrain.errors import Unfinished, UserError
from pretrain.execution.resources import Resources
from pretrain.execution.work import Progress, Result, StepCounter, WorkItem
from pretrain.training.fit import is_machine_fault

POLL_SECONDS = 0.3
# The queue is a service that the whole cluster shares, so it is asked less often.
QUEUE_SECONDS = 10
# Slurm's usual limit on the size of a job array.
MAX_ARRAY = 1000
WARNING_SECONDS = 30
CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


def require_slurm() -> None:
    if not all(map(shutil.which, ("sbatch", "srun", "squeue", "scancel"))):
        raise UserError("Slurm's commands are not on the PATH; run this on a login node")


@contextmanager
def own_jobs(folder: Path, progress: Progress) -> Iterator[str]:
    """The name of the jobs that work in `folder`. Earlier ones end first; a stop cancels all."""
    name = f"pretrain-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:10]}"
    try:
        if earlier := _queued(name):
            progress.tell(
                f"Waiting for {len(earlier)} Slurm jobs named {name}, from an earlier command"
            )
            began = time.monotonic()
            while _queued(name) != set():
                _pause(began)
        yield name
    except BaseException:
        # submitit ignores the SIGTERM of a plain cancellation, taking it for a preemption.
        for which in (["--state=PENDING"], ["--state=RUNNING", "--signal=INT"], []):
            subprocess.run(["scancel", *_named(name), *which], capture_output=True)
        raise


class Cluster:
    def __init__(self, resources: Resources, folder: Path, name: str, shared: Any) -> None:
        settings, slurm = resources.settings, resources.settings.slurm
        self.name, self.shared, self.folder = name, shared, folder / "slurm"
        self.executor = submitit.SlurmExecutor(self.folder, max_num_timeout=slurm.requeues)
        self.executor.update_parameters(
            job_name=name,
            partition=slurm.partition,
            account=slurm.account,
            time=slurm.minutes,
            cpus_per_task=resources.threads,
            gpus_per_node=slurm.gpus or None,
            mem=slurm.memory_gb and f"{math.ceil(1024 * slurm.memory_gb)}M",
            array_parallelism=MAX_ARRAY if settings.workers == "auto" else settings.workers,
            signal_delay_s=WARNING_SECONDS,
            stderr_to_stdout=True,
            # Some clusters requeue only the jobs that ask for it.
            additional_parameters={"requeue": True} | slurm.options,
        )

    def map(
        self, items: Sequence[WorkItem[Result]], progress: Progress
    ) -> Iterator[tuple[WorkItem[Result], Result]]:
        for start in range(0, len(items), MAX_ARRAY):
            batch = items[start : start + MAX_ARRAY]
            yield from self._collect(dict(zip(self._submit(batch), batch, strict=True)), progress)

    def _submit(self, items: Sequence[WorkItem[Any]]) -> list[Any]:
        try:
            # submitit prints the refusal as well as raising it.
            with own_environment(), redirect_stderr(io.StringIO()):
                return self.executor.map_array(_Requeued(self.shared), items)
        except FailedJobError as error:
            reason = " ".join(str(error).replace("sbatch: error:", "").split())
            raise UserError(f"Slurm refused the jobs ({reason}); check the slurm keys") from error

    def _collect(
        self, waiting: dict[Any, WorkItem[Result]], progress: Progress
    ) -> Iterator[tuple[WorkItem[Result], Result]]:
        """Watch result files and squeue, since many clusters keep no accounts for sacct."""
        began = last_asked = time.monotonic()
        absent: set[Any] = set()
        while waiting:
            _pause(began)
            # One listing costs a shared file system far less than a look-up for each job.
            present = {path.name for path in self.folder.iterdir()}
            for job in [job for job in waiting if job.paths.result_pickle.name in present]:
                yield waiting.pop(job), _result(job)
            progress.advance(0)
            if waiting and time.monotonic() - last_asked > QUEUE_SECONDS:
                # A job is lost only if absent twice, as its result may be slow to appear.
                if absent >= waiting.keys():
                    raise _lost(next(iter(waiting)))
                queued, last_asked = _queued(self.name), time.monotonic()
                absent = {job for job in waiting if queued is not None and job.job_id not in queued}


@contextmanager
def own_environment() -> Iterator[None]:
    """Inside a job, hide that job's variables, which new jobs would take for their own."""
    # These name the cluster, not a job, and submitit would hide them too.
    kept = {name: os.environ[name] for name in CLUSTER_VARIABLES if name in os.environ}
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield


def _pause(began: float) -> None:
    """Look less often as a wait grows long."""
    time.sleep(min(QUEUE_SECONDS, POLL_SECONDS + (time.monotonic() - began) / 20))


class _Requeued(submitit.helpers.Checkpointable):
    """A job that submitit puts back in the queue when it is preempted or runs out of time."""

    def __init__(self, shared: Any) -> None:
        self.shared = shared

    def __call__(self, item: WorkItem[Result]) -> Result | Exception:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        exit_if_requeue_fails()
        try:
            return item.work(self.shared, StepCounter())
        except Exception as error:
            # Returned, so that the submitting process can raise it as it was.
            if is_machine_fault(error) or isinstance(error, UserError | Unfinished):
                return error
            raise


def exit_if_requeue_fails() -> None:
    """As an exception, the refusal would be recorded as the failure of the run that it hit."""
    warning = submitit.JobEnvironment._usr_sig()
    requeue: Any = signal.getsignal(warning)

    def requeue_or_exit(*arguments: object) -> None:
        try:
            requeue(*arguments)
        except Exception as error:
            sys.exit(str(error))

    if callable(requeue):
        signal.signal(warning, requeue_or_exit)


def _result(job: Any) -> Any:
    try:
        result = job.result()
    except (FailedJobError, UncompletedJobError) as error:
        raise _lost(job) from error
    if isinstance(result, Exception):
        raise result
    return result


def _lost(job: Any) -> Unfinished:
    return Unfinished(f"Slurm job {job.job_id} ended without a result; see {job.paths.stdout}")


def _named(name: str) -> list[str]:
    return [f"--name={name}", f"--user={getpass.getuser()}"]


def _queued(name: str) -> set[str] | None:
    """The ids of the jobs that wait or run; None if Slurm did not answer."""
    # Without --all, jobs in hidden partitions would seem to have vanished.
    command = ["squeue", "--all", "--noheader", "--array", "--format=%i", *_named(name)]
    done = subprocess.run(command, capture_output=True, text=True)
    return None if done.returncode else set(done.stdout.split())
