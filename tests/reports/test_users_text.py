"""Whatever a name says, it is shown as those characters, and the page asks for nothing."""

import csv
import html
import io
import re
import shutil

import matplotlib
import pytest
from helpers import QUICK, own_data, run, shop
from markdown_it import MarkdownIt
from pages import HOSTILE, lettering, sweep

from pretrain.reports.page import write_report
from pretrain.reports.tables import ResultTable

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
QUIET += ["--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def hostile_run(tmp_path):
    frame = shop().rename(columns=dict(zip(["price", "poids é", "colour"], HOSTILE, strict=False)))
    frame["kind"] = [[*HOSTILE, "bell\a"][k % 5] for k in range(len(frame))]
    frame.to_csv("table.csv", index=False)
    data, folder = own_data("table.csv", "data.target=kind"), tmp_path / "run"
    run(data, folder, "family=ae", *QUICK)
    with matplotlib.rc_context({"text.usetex": True}):
        write_report(folder, data)
    return folder


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_figures(hostile_run):
    assert {*HOSTILE, r"bell\x07"} <= set(lettering(hostile_run, "codes"))
    assert set(HOSTILE[:3]) <= set(lettering(hostile_run, "columns"))
    assert set(HOSTILE[1:3]) <= set(lettering(hostile_run, "confusion"))


def test_names_stay_text_in_tables():
    names = [*HOSTILE, r"a|b \& *c* `d` &amp; ~~e~~ [f](g)"]
    table = ResultTable(["50%", "n"], [[name, 1000] for name in names])
    assert [row[0] for row in csv.reader(io.StringIO(table.csv()))] == ["50%", *names]
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(table.markdown())
    assert list(map(html.unescape, re.findall("<td>([^<]*)</td>", rendered))) == names
    assert table.latex().splitlines()[3:8] == [
        r"50\% & n \\",
        r"\midrule",
        r"\textless{}script\textgreater{}alert(1)\textless{}/script\textgreater{} & 1,000 \\",
        r"{[}/bold{]} & 1,000 \\",
        r"\$x\textasciicircum{}\$ & 1,000 \\",
    ]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_browser_loads_the_page_with_no_errors_and_no_requests(hostile_run, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    write_report(study := sweep(tmp_path / "sweep", kinds=HOSTILE * 2))
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for folder in (hostile_run, study):
            # On its own, away from the figures' files.
            url = (folder / "report.html").replace(tmp_path / f"{folder.name}.html").as_uri()
            page, heard = browser.new_page(viewport={"width": 360, "height": 740}), []
            for event in ("console", "pageerror", "dialog", "requestfailed"):
                page.on(event, lambda happening, heard=heard: heard.append(happening))
            page.on("request", lambda request, heard=heard: heard.append(request.url))
            page.goto(url)
            assert [item for item in heard if not str(item).startswith("data:")] == [url]
            assert page.locator("script").count() == 0
            assert all(text in page.inner_text("body") for text in HOSTILE[:3])
            shown = page.evaluate("[...document.images].map(i => i.naturalWidth && i.alt)")
            assert len(shown) >= 4 and all(shown)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
        browser.close()
