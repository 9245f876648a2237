"""What a run starts from: its data, and with `init` the stack of an earlier run."""

from pretrain.config import RunConfig
from pretrain.data.dataset import Dataset
from pretrain.data.load import load_data
from pretrain.data.own import Inherited
from pretrain.errors import UserError
from pretrain.nets.stack import Stack
from pretrain.saved.reader import open_run


def start(config: RunConfig) -> tuple[RunConfig, Dataset, Stack | None]:
    """With `init`, the network and the preprocessing are that run's."""
    if config.init is None:
        return config, load_data(config), None
    earlier = open_run(config.init, config.imports)
    net = earlier.config.net
    if config.net.widths not in ("auto", net.widths) or config.net.block not in ("auto", net.block):
        raise UserError(
            f"init brings its own network, {net.block} {net.widths}; leave net as it is"
        )
    inherited = Inherited(earlier.preprocessing, earlier.reference["fingerprints"].numpy())
    return config.but(net=net), load_data(config, inherited), earlier.pretrained.stack
