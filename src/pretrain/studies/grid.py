"""`run -m`: a Hydra grid, in which a bad job is reported and the others still finish."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from pretrain.compose import Composer, plain, quote
from pretrain.config import RunConfig
from pretrain.errors import UserError, one_line
from pretrain.folders import claim, write_csv

QUIET = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]


def run_grid(composer: Composer, overrides: Sequence[str]) -> int:
    with composer.session([*QUIET, *overrides]) as arguments:
        hydra = GlobalHydra.instance().hydra
        assert hydra
        name = composer.primary.name
        out = hydra.compose_config(name, arguments, RunMode.MULTIRUN).out
        folder = claim(out and Path(out).expanduser().absolute(), "grid")
        batches = hydra.multirun(name, _job, [f"hydra.sweep.dir={quote(str(folder))}", *arguments])
    jobs = [job for batch in batches for job in batch]
    shared = set.intersection(*(set(job.overrides) for job in jobs))
    rows = [
        {"job": number, "settings": " ".join(o for o in job.overrides if o not in shared)}
        | job.return_value
        for number, job in enumerate(jobs)
    ]
    write_csv(folder / "runs.csv", rows)
    from pretrain.reports.console import show_grid

    show_grid(rows, folder)
    statuses = {row["status"] for row in rows}
    return 1 if "failed" in statuses else 2 if "refused" in statuses else 0


def _job(composed: DictConfig) -> dict[str, Any]:
    """At module level, so that Hydra's launchers can send it to other processes."""
    try:
        config = RunConfig.parse(plain(composed)[0] | {"out": HydraConfig.get().runtime.output_dir})
        from pretrain.studies.single import run_once

        scores = run_once(config).get(config.score_on, {})
    except Exception as error:
        status = "refused" if isinstance(error, UserError) else "failed"
        return {"status": status, "problem": one_line(error)}
    return {"status": "done", **{name: value for name, value in scores.items() if name != "rows"}}
