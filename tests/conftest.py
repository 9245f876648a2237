import json
import sys

import pytest
import torch

from pretrain import cli
from pretrain.config.compose import CONFIGS, Composer
from pretrain.data.load import load_corpus
from pretrain.execution.processes import make_forking_safe

# Several tests fork.
make_forking_safe()
# The networks here are tiny, and a second thread only adds waiting.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def digits():
    return load_corpus(Composer(CONFIGS / "run.yaml").run([]).data).holdout()


@pytest.fixture(autouse=True)
def _own_folder_and_seed(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    # Commands add the folders of users' modules.
    monkeypatch.setattr(sys, "path", list(sys.path))
    torch.manual_seed(0)


class Finished:
    def __init__(self, status, out, err, folder):
        self.status, self.out, self.err, self.folder = status, out, err, folder

    @property
    def result(self):
        return json.loads((self.folder / "result.json").read_text())


@pytest.fixture
def command(capsys, tmp_path):
    """Run the command line in this process, into a new folder unless `out` is given."""
    folders = (tmp_path / f"out{number}" for number in range(1000))

    def run(*arguments, out=None):
        folder = out or next(folders)
        status = cli.main([*arguments, f"out={folder}"])
        return Finished(status, *capsys.readouterr(), folder)

    return run
