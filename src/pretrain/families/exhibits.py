"""What a family can show of itself in a report: numbers and words, with no drawing."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Pictures:
    """Labelled rows of images, each row (count, channels, height, width) in the input's units."""

    title: str
    caption: str
    rows: list[tuple[str, Tensor]]


@dataclass(frozen=True)
class Histogram:
    title: str
    caption: str
    values: Tensor
    quantity: str


@dataclass(frozen=True)
class Series:
    """Values against their rank, counted from 1."""

    title: str
    caption: str
    values: Tensor
    rank: str
    quantity: str


Tree = str | tuple["Tree", "Tree"]


@dataclass(frozen=True)
class Trees:
    """Binary trees whose leaves are tokens."""

    title: str
    caption: str
    trees: list[Tree]


Exhibit = Pictures | Histogram | Series | Trees
# How many images a row of pictures has.
ACROSS = 10
