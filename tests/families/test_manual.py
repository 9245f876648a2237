"""The manual's tables of defaults agree with the YAML files."""

import re
from pathlib import Path

import yaml
from helpers import ALL_FAMILIES, configure

DOCS = Path(__file__).parents[2] / "docs"
KEY_AND_DEFAULT = r"\| `(\w+)` \| `([^`]+)` \|"


def stated_defaults():
    """By family and key. A table is of its section's family, or names one in a first column."""
    stated, name = {}, None
    for line in (DOCS / "families.md").read_text("utf-8").splitlines():
        if heading := re.fullmatch(r"## `(\w+)`", line):
            name = heading[1]
        elif row := re.match(rf"\|(?: `(\w+)`)? {KEY_AND_DEFAULT}", line):
            name = row[1] or name
            stated[name, row[2]] = yaml.safe_load(row[3])
        elif row := re.match(KEY_AND_DEFAULT, line):
            stated[name, row[1]] = yaml.safe_load(row[2])
    return stated


def test_the_families_defaults_are_the_yaml_files():
    shipped = {
        (name, key): value
        for name in ALL_FAMILIES
        for key, value in configure(f"family={name}").family.model_extra.items()
    }
    stated = stated_defaults()
    assert stated == {place: shipped[place] for place in stated}
    # The keys that the autoencoders share are described once, under `ae`.
    assert {key for _, key in shipped.keys() - stated.keys()} <= {"tied", "likelihood"}


def test_the_networks_defaults_are_the_yaml_files():
    keys = (DOCS / "networks.md").read_text("utf-8").partition("## Keys")[2].partition("\n## ")[0]
    stated = {key: yaml.safe_load(value) for key, value in re.findall(KEY_AND_DEFAULT, keys)}
    assert stated == configure().net.model_dump(exclude={"block", "options"})
