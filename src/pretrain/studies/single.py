"""`pretrain run`: one run, with its progress and result in the terminal."""

from pretrain.cli import console
from pretrain.cli.progress import RunProgress
from pretrain.config.run import RunConfig
from pretrain.errors import RunFailed
from pretrain.studies.jobs import finish, recall
from pretrain.studies.resume import as_started, occupied
from pretrain.studies.run import Runner
from pretrain.studies.start import start
from pretrain.training import plan


def run_once(config: RunConfig) -> None:
    config, data, initial = start(as_started(config, "threads", "precision"))
    config = plan.resolve(config, data)
    with occupied(config.out, "run", config.essentials(), data.digest) as folder:
        console.show_setting(config, data)
        earlier = recall(folder)
        try:
            with RunProgress(sum(plan.planned_steps(config, data))) as progress:
                outcome = earlier or finish(Runner(data, progress, initial), config, folder)
        except RunFailed as error:
            raise RunFailed(f"{error}; the last good weights are in {folder}") from error
        console.show_run(outcome.result, config.score_on)
        console.show_saved(folder)
        if config.report:
            console.show_report(
                folder, console.notes(outcome.result), data, unchanged=bool(earlier)
            )
