"""The settings under `data`, and those of augmentation under `hints`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    PositiveInt,
)

from pretrain.config.schema import Auto, Fraction, Location, OneOrMore, Section, Text

DEFAULT_TOKENS, MAX_TOKENS = 256, 4096
MAX_BACKBONE_SIDE = 1024
LABEL_FILES = (".npy", ".csv", ".tsv", ".xlsx", ".parquet")


def _anchor_label_file(target: str) -> str:
    is_file = target.lower().endswith(LABEL_FILES)
    return str(Path(target).expanduser().absolute()) if is_file else target


class Reading(Section):
    """What to assume about a file where the file itself does not tell."""

    kind: Literal["auto", "table", "image", "signal", "text"] = "auto"
    header: bool = True
    missing: Annotated[list[Text], OneOrMore] = Field(default_factory=list)
    encoding: Text | None = None
    sheet: Text | None = None
    decimal: Literal["auto", "point", "comma"] = "auto"
    layout: Literal["auto", "channels_first", "channels_last"] = "auto"
    image_size: PositiveInt | None = None


class DataConfig(Reading):
    """Where the data is, what its columns are for, and how it is split."""

    label_file: Location | None = None
    text: Text | None = None
    max_tokens: Annotated[int, Field(ge=2, le=MAX_TOKENS)] = DEFAULT_TOKENS
    backbone: Text | None = None
    backbone_size: Annotated[int, Field(ge=32, le=MAX_BACKBONE_SIDE)] | None = None
    name: str
    root: Location
    flips: bool
    path: Location | None
    test_path: Location | None
    target: Annotated[Text, AfterValidator(_anchor_label_file)] | None
    task: Literal["auto", "classification", "regression", "none"]
    unlabelled: Text | None
    test_share: Fraction
    group: Text | None
    time: Text | None
    split_identical: bool
    find_copies: bool = False
    numeric: Annotated[list[Text], OneOrMore]
    categorical: Annotated[list[Text], OneOrMore]
    ignore: Annotated[list[Text], OneOrMore]

    @property
    def target_column(self) -> str | None:
        """`target`, unless that names a file of labels."""
        return None if (self.target or "").lower().endswith(LABEL_FILES) else self.target

    @property
    def label_path(self) -> Path | None:
        """The file of labels for an array or a folder of images, under either of its keys."""
        return Path(self.target) if self.target and not self.target_column else self.label_file


class HintsConfig(Section):
    """Augmentation. Each kind of input resolves `auto`, and zeroes what it does not take."""

    shift: Fraction | Auto
    rotate: Annotated[float, Field(ge=0, le=180)]
    scale: Fraction
    flip: bool | Auto
    elastic: Fraction = 0
    crop: Fraction = 0
    colour: Fraction | Auto = 0.0
    cutout: Fraction = 0
    gain: Fraction = 0
    clean: Fraction | Auto = 0.0

    @property
    def active(self) -> bool:
        """Whether any row is changed at all."""
        return any(value for key, value in self if key != "clean")


NO_HINTS = HintsConfig(shift=0, rotate=0, scale=0, flip=False)
