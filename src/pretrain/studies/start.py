"""What a run starts from: its data, and with `init` the stack of an earlier run."""

from pretrain.config.run import RunConfig
from pretrain.data.corpus import Inherited, build_dataset
from pretrain.data.dataset import Dataset
from pretrain.data.load import load_data
from pretrain.data.readers.sources import Source
from pretrain.errors import UserError
from pretrain.inference.reader import open_run
from pretrain.nets.stack import Stack


def start(
    config: RunConfig, source: Source | None = None
) -> tuple[RunConfig, Dataset, Stack | None]:
    """With `init`, the network and the preprocessing are that run's. `source` replaces `data`."""

    def load(inherited: Inherited | None) -> Dataset:
        if source is None:
            return load_data(config, inherited)
        return build_dataset([source], config.data, inherited=inherited)

    if config.init is None:
        return config, load(None), None
    earlier = open_run(config.init, config.imports)
    net = earlier.config.net
    if config.net.widths not in ("auto", net.widths) or config.net.block not in ("auto", net.block):
        raise UserError(
            f"init brings its own network, {net.block} {net.widths}; leave net as it is"
        )
    inherited = Inherited(earlier.preprocessing, earlier.reference["fingerprints"].numpy())
    return config.but(net=net), load(inherited), earlier.pretrained.stack
