"""Every example in the manual runs, briefly, with the digits standing in for larger sets."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import shop
from PIL import Image

from pretrain.cli import main as cli
from pretrain.data import load

ROOT = Path(__file__).parents[1]
PAGES = [
    path
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```" in path.read_text("utf-8")
]
SHORT = ["layerwise.epochs=0.2", "unrolled.epochs=0.2", "finetune.epochs=1", "threads=1"]


@pytest.fixture
def users_files(digits, monkeypatch):
    monkeypatch.setattr(load, "load_named", lambda *_: digits)
    shop().to_csv("houses.csv", index=False)
    shop(20, seed=1).to_csv("new.csv", index=False)
    for k, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8)):
        Path(f"photos/{k % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/{k % 2}/{k}.png")


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_examples_run(page, users_files):
    blocks = re.findall(r"(.*?)```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for before, language, code in blocks:
        if named := re.findall(r"as\s`(mine/\S+)`", before):
            Path(named[-1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[-1]).write_text(code)
        elif language == "python":
            exec(code, {})
        elif language == "sh":
            for line in re.findall(
                r"^(?:scripts/with-env )?pretrain (.*)", code.replace("\\\n", ""), re.MULTILINE
            ):
                arguments = shlex.split(line, comments=True)
                if "launcher=slurm" in line or "submitit" in line:
                    continue  # test_slurm.py runs the like of these, where there is a cluster.
                trials = ["trials=2"] * (arguments[0] == "sweep" or "trials=" in line)
                study = [*SHORT, "seeds=1", *trials]
                arguments += {"run": SHORT, "compare": study, "sweep": study}.get(arguments[0], [])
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
