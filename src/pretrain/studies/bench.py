"""What a process keeps from one job to the next: the data, read once."""

from pretrain.config.run import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.nets.stack import Stack
from pretrain.studies.start import start

# The rows of a search, and those of the runs that follow it.
KEPT = 2


class DataCache:
    def __init__(self) -> None:
        self.started: dict[str, tuple[RunConfig, Dataset, Stack | None]] = {}

    def start(self, config: RunConfig) -> tuple[RunConfig, Dataset, Stack | None]:
        """As `start`, but without reading again what was read lately."""
        inherited = {"init", "imports", "net"} if config.init else set()
        key = config.model_dump_json(include={"data", "score_on", *inherited})
        found = self.started[key] = self.started.pop(key) if key in self.started else start(config)
        if len(self.started) > KEPT:
            del self.started[next(iter(self.started))]
        return config.but(net=found[0].net) if config.init else config, *found[1:]

    def data(self, config: RunConfig) -> Dataset:
        return self.start(config)[1]
