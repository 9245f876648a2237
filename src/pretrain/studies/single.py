"""`pretrain run`: one run, with its progress and result in the terminal."""

from typing import Any

from pretrain.config import RunConfig
from pretrain.errors import RunFailed
from pretrain.folders import claim
from pretrain.reports import console
from pretrain.reports.progress import Progress
from pretrain.studies.run import Runner
from pretrain.studies.start import start
from pretrain.training import plan


def run_once(config: RunConfig) -> dict[str, Any]:
    config, data, initial = start(config)
    config = plan.resolve(config, data)
    folder = claim(config.out, "run")
    console.show_setting(config, data)
    try:
        with Progress(sum(plan.planned_steps(config, data))) as progress:
            result = Runner(data, progress, initial).run(config, folder).result
    except RunFailed as error:
        raise RunFailed(f"{error}; the last good weights are in {folder}") from error
    console.show_run(result, config.score_on, folder)
    return result
