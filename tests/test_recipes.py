"""The recipes still have the settings under which the figures in docs/experiments.md were taken."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import compose_study

from pretrain.config.compose import CONFIGS, Composer
from pretrain.config.recipes import one_arm
from pretrain.data.load import load_data
from pretrain.training.model import meta_model
from pretrain.training.plan import resolve

SNAPSHOT = yaml.safe_load(Path(__file__).with_name("recipes_0.2.0.yaml").read_bytes())


@pytest.fixture(scope="module")
def blank_mnist(tmp_path_factory):
    """Settings depend on the shape of the data, and not on its pixels."""
    root = tmp_path_factory.mktemp("mnist")
    for part, count in (("train", 12_000), ("t10k", 100)):
        arrays = {"images-idx3": np.zeros((count, 28, 28)), "labels-idx1": np.arange(count) % 10}
        for name, array in arrays.items():
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (root / f"{part}-{name}-ubyte").write_bytes(header + array.astype("u1").tobytes())
    return root


def todays_runs(name, root):
    """The settings of each arm and control at each budget, named as in the snapshot."""
    overrides = [f"experiment={name}", f"data.root={root}", "device=cpu"]
    if name in ("hinton2006", "vae"):
        composer = Composer(CONFIGS / "run.yaml")
        return {
            arm: composer.run(one_arm(composer, [*overrides, f"arm={arm}"]))
            for arm in SNAPSHOT[name]
        }
    study, arms = compose_study(*overrides)
    return {
        f"{arm.name}, {budget} labels": arm.config.but(labels=budget)
        for arm in arms
        for budget in study.labels
    }


def assert_means_the_same(section, old, where):
    """A key that 0.2.0 lacked has a default in the schema, which stands for 0.2.0's behaviour."""
    assert section.model_dump() == type(section).parse(old).model_dump(), where


@pytest.mark.parametrize("name", SNAPSHOT)
def test_a_recipe_resolves_as_it_did_in_0_2_0(name, blank_mnist):
    runs = todays_runs(name, blank_mnist)
    data = load_data(next(iter(runs.values())))
    old = {}
    for run, changes in SNAPSHOT[name].items():
        for key, value in changes.items():
            old[key] = old.get(key, {}) | value if isinstance(value, dict) else value
        config = resolve(runs[run], data)
        assert config.stages == old["stages"], run
        if config.net.block == "dense":
            # A dense block has no kernel, whatever this key says.
            config = config.but(net=config.net.but(kernel=old["net"]["kernel"]))
        sections = {"net", "hints", *config.stages}
        if "joint" in sections:
            sections.add("finetune")
        for key in sections:
            assert_means_the_same(getattr(config, key), old[key], (run, key))
        objectives = []
        for family in meta_model(config, data.preprocessing, data.classes).families.values():
            if family.settings not in objectives:
                objectives.append(family.settings)
        for settings, before in zip(objectives, old["objectives"], strict=True):
            assert_means_the_same(settings, before, (run, "family"))
