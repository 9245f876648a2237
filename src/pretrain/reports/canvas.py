"""The look that all figures share, and their files.

Margins come from the measured width of the labels, because each of matplotlib's layout engines
costs one more drawing of the figure.
"""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from PIL import Image

from pretrain.errors import printable

# In inches. At this width the lettering suits a paper's column and a phone's screen.
WIDTH, HEIGHT, LINE, EDGE = 4.6, 2.3, 0.19, 0.08
DPI = 300
INK, GREY, FAINT = "#1c2430", "#7b8491", "#e6e9ed"
# Okabe and Ito's colours, then Paul Tol's: both sets are made for colour-blind readers.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"]
COLOURS += ["#332288", "#999933", "#882255", "#44aa99", "#663333", "#aa4499", "#117733"]
MARKERS = "os^DvPX"
# Tried, where installed, for the scripts that matplotlib's own font lacks.
FALLBACK_FONTS = [
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("Arial Unicode MS", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI"),
]
# The ticks in each decade of a logarithmic axis, by how many decades it spans at least.
LOG_TICKS = {2.2: (1,), 1.4: (1, 2, 5), 1: (1, 2, 3, 5), 0: (1, 1.5, 2, 3, 5, 7)}
STYLE = {
    "text.parse_math": False,
    # Text stays text in an SVG, so a browser sets it in any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "pretrain",
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    **{f"{axis}tick.color": GREY for axis in "xy"},
    **{f"{axis}tick.labelcolor": INK for axis in "xy"},
}


class Look(NamedTuple):
    color: str
    marker: str = ""
    linestyle: str = "-"

    @property
    def style(self) -> dict[str, Any]:
        return self._asdict()


def look(index: int) -> Look:
    """Colours and markers repeat at different rates, so that no two of 91 look alike."""
    dashes = "-" if index < len(COLOURS) else "-."
    return Look(COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)], dashes)


@contextmanager
def styled() -> Iterator[None]:
    """Our style in place of the user's matplotlibrc, which might send labels through TeX."""
    installed = set(font_manager.fontManager.get_font_names())
    fonts = ["sans-serif", *(name for name in FALLBACK_FONTS if name in installed)]
    with (
        matplotlib.style.context(["default", STYLE | {"font.family": fonts}]),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@lru_cache(maxsize=1024)
def width_of(text: str) -> float:
    font = font_manager.FontProperties()
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72


def fitted(text: str, room: float = 1.7) -> str:
    """Cut in the middle to fit `room` inches, since long names often differ only at one end."""
    shown = text = printable(text)
    keep = len(text)
    while (width := width_of(shown)) > room and keep > 2:
        keep = max(2, min(keep - 1, int(keep * room / width)))
        shown = f"{text[: keep - keep // 2]}…{text[-(keep // 2) :]}"
    return shown


def tick_text(value: float, _: object = None) -> str:
    for size, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if 1e4 <= abs(value) < 1e12 and abs(value) >= size:
            return f"{value / size:.5g}{prefix}".replace("-", "−")
    return f"{value:,.5g}".replace("-", "−")


class Canvas:
    """One pair of axes, `height` inches high, under its legend."""

    def __init__(
        self,
        x: str = "",
        y: str = "",
        *,
        height: float = HEIGHT,
        legend: Mapping[str, Look] | None = None,
        rows: Sequence[str] | None = None,
        right: float = 0.22,
        below: float = 0.28,
    ) -> None:
        """`rows` name the positions 0, 1, … from the top, in place of a scale on the y axis."""
        names = [fitted(name) for name in rows or ()]
        left = 0.55 if rows is None else max(map(width_of, names), default=0) + 2 * EDGE
        if y:
            left += LINE
        if x:
            below += LINE
        keys = _flow(legend or {})
        above = EDGE + (keys[-1][1] + 1.3) * LINE if keys else EDGE
        self.size = np.array([WIDTH, below + height + above])
        self.figure = Figure(figsize=(WIDTH, self.size[1]), dpi=DPI)
        self.box = (left, below, WIDTH - left - right, height)
        self.axes = self.figure.add_axes(self._shares(self.box))
        for axis in (self.axes.xaxis, self.axes.yaxis):
            axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(tick_text)
        # A label that is not given its place measures every tick to find one.
        self.axes.set_xlabel(fitted(x, self.box[2] + right), va="bottom")
        self.axes.xaxis.set_label_coords(0.5, (EDGE / 2 - below) / height)
        self.axes.set_ylabel(fitted(y, height + 0.5), va="top")
        self.axes.yaxis.set_label_coords((EDGE / 2 - left) / self.box[2], 0.5)
        self.axes.set_title("", y=1)
        self.axes.grid(axis="y" if rows is None else "x")
        if rows is not None:
            self._name_rows(names)
        for key in keys:
            self._add_key(*key)

    def log_scale(self, name: Literal["x", "y"]) -> None:
        """With ticks in plain numbers. Call it once everything is plotted."""
        self.axes.set(**{f"{name}scale": "log"})
        self.axes.autoscale_view()
        axis = getattr(self.axes, f"{name}axis")
        low, high = axis.get_view_interval()
        decades = math.log10(high / low)
        steps = next(steps for least, steps in LOG_TICKS.items() if decades >= least)
        wide = ticker.LogLocator(subs=steps, numticks=7)
        axis.set_major_locator(wide if decades > 0.5 else ticker.MaxNLocator(5))
        axis.set_minor_locator(ticker.NullLocator())
        axis.set_major_formatter(tick_text)

    def count_along_x(self) -> None:
        self.axes.xaxis.set_major_locator(
            ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )

    def colour_bar(self, colours: ScalarMappable, label: str) -> None:
        """In the right margin, which needs 0.9 inches for it."""
        left, below, width, height = self.box
        axes = self.figure.add_axes(self._shares((left + width + EDGE, below, 0.1, height)))
        bar = self.figure.colorbar(colours, axes, ticks=ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
        bar.formatter = ticker.FuncFormatter(tick_text)
        bar.set_label(fitted(label, height))
        axes.spines[:].set_visible(False)

    def svg(self) -> bytes:
        file = io.BytesIO()
        self.figure.savefig(file, format="svg", metadata={"Date": None})
        return file.getvalue()

    def png(self) -> bytes:
        drawn, file = FigureCanvasAgg(self.figure), io.BytesIO()
        drawn.draw()
        image = Image.fromarray(np.asarray(drawn.buffer_rgba())).convert("RGB")
        image.save(file, "png", dpi=(DPI, DPI), compress_level=2)
        return file.getvalue()

    def _shares(self, box: Sequence[float]) -> tuple[float, float, float, float]:
        return tuple(box / np.tile(self.size, 2))

    def _name_rows(self, names: Sequence[str]) -> None:
        self.axes.set(yticks=[], ylim=(len(names) - 0.5, -0.5))
        self.axes.spines["left"].set_visible(False)
        beside = self.axes.get_yaxis_transform()
        for row, name in enumerate(names):
            self.axes.text(-0.02, row, name, transform=beside, ha="right", va="center")

    def _add_key(self, x: float, line: int, name: str, key: Look) -> None:
        y, inches = self.size[1] - EDGE - (line + 0.4) * LINE, self.figure.dpi_scale_trans
        along = [x, x + 0.11, x + 0.22]
        self.figure.add_artist(Line2D(along, [y] * 3, markevery=[1], transform=inches, **key.style))
        self.figure.text(x + 0.27, y, name, transform=inches, va="center_baseline")


def _flow(legend: Mapping[str, Look]) -> list[tuple[float, int, str, Look]]:
    """Where each key starts and on which line, set like words in a paragraph."""
    keys, x, line = [], EDGE, 0
    for name, key in legend.items():
        name = fitted(name, WIDTH / 2 - 0.45)
        width = 0.27 + width_of(name)
        if x + width > WIDTH - EDGE:
            x, line = EDGE, line + 1
        keys.append((x, line, name, key))
        x += width + 0.14
    return keys
