"""Every example in the manual runs, briefly, with the digits standing in for larger sets."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import shop
from PIL import Image

from pretrain import cli
from pretrain.config.compose import CONFIGS, Composer, flatten
from pretrain.config.request import Request
from pretrain.data import load

ROOT = Path(__file__).parents[1]
PAGES = [
    path
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```" in path.read_text("utf-8")
]
STAGES = ("layerwise", "unrolled", "finetune")
SHORT = [f"{stage}.{key}" for stage in STAGES for key in ("epochs=auto", "steps=3")] + ["threads=1"]


@pytest.fixture
def briefly(monkeypatch):
    """Cut short whatever a command or a call from Python trains."""
    of = Request.of

    def shortened(command, typed, *others):
        request, extra = of(command, typed, *others), list(SHORT)
        if command != "run":
            extra += ["seeds=1", "workers=1"]
        if command == "sweep" or "trials" in request.keys:
            extra.append("trials=2")
        return replace(request, overrides=request.overrides + extra)

    monkeypatch.setattr(Request, "of", shortened)


@pytest.fixture
def users_files(monkeypatch):
    digits = load.read_named("digits", None)
    monkeypatch.setattr(load, "read_named", lambda *_: digits)
    shop().to_csv("houses.csv", index=False)
    shop(20, seed=1).to_csv("new.csv", index=False)
    for k, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8)):
        Path(f"photos/{k % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/{k % 2}/{k}.png")


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_examples_run(page, users_files, briefly):
    names = {"__name__": "__main__"}
    blocks = re.findall(r"(.*?)```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for before, language, code in blocks:
        if named := re.findall(r"as\s`(mine/\S+)`", before):
            Path(named[-1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[-1]).write_text(code)
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            for line in re.findall(
                r"^(?:scripts/with-env )?pretrain (.*)", code.replace("\\\n", ""), re.MULTILINE
            ):
                arguments = shlex.split(line, comments=True)
                if "launcher=slurm" in line or "submitit" in line:
                    continue  # test_slurm.py runs the like of these, where there is a cluster.
                assert cli.main(arguments) == 0, line


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda path: path.name
)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https)([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / file).read_text("utf-8", "ignore")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings),
        ]


@pytest.mark.parametrize(
    ("page", "command"),
    [("configuration", "run"), ("comparing", "compare"), ("sweeps", "sweep")],
)
def test_a_table_of_defaults_agrees_with_the_yaml_files(page, command):
    defaults = flatten(Composer(CONFIGS / f"{command}.yaml").values([]))
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    stated = re.findall(r"^\| `([\w.]+)` \| `([^`]+)` \|", text, re.MULTILINE)
    assert len(stated) > 4
    assert {key: yaml.safe_load(value) for key, value in stated} == {
        key: defaults[key] for key, _ in stated
    }
