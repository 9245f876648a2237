"""A source's features, computed once and kept in the cache."""

import hashlib
import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from pretrain.config.data import MAX_BACKBONE_SIDE, MAX_TOKENS
from pretrain.config.schema import Section
from pretrain.data.backbones import hub
from pretrain.data.backbones.encoders import BATCH_ROWS, ImageEncoder, TextEncoder
from pretrain.data.kinds.base import describe
from pretrain.data.kinds.text import CHARACTERS_PER_TOKEN, sentences
from pretrain.data.readers.arrays import check_pixels
from pretrain.data.readers.base import Form, Source
from pretrain.data.readers.image_files import resized
from pretrain.data.readers.image_sets import read_images
from pretrain.data.readers.table import Table
from pretrain.data.rows import CPU, Rows
from pretrain.digests import digest_of
from pretrain.errors import UserError
from pretrain.folders import write

# Features are cached this many rows at a time, so that an interrupted command loses little.
CHUNK_ROWS = 256
ENDING = ".features"
DAMAGED = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)


class Extraction(NamedTuple):
    """Where features are computed and kept, and whether a backbone may be downloaded."""

    device: torch.device = CPU
    cache: Path | None = None
    download: bool = True


extraction: ContextVar[Extraction] = ContextVar("extraction", default=Extraction())  # noqa: B039


@contextmanager
def extracting(
    device: torch.device = CPU, cache: Path | None = None, download: bool = True
) -> Iterator[None]:
    """Set the `Extraction` for whatever is read within the block."""
    token = extraction.set(Extraction(device, cache, download))
    try:
        yield
    finally:
        extraction.reset(token)


class Features(NamedTuple):
    # (rows, features) as float32.
    values: np.ndarray
    # How many rows had more tokens than the backbone is shown.
    cut: int = 0


class Backbone(Section):
    """All that decides a row's features."""

    name: str
    # The hub's commit, or a hash of a folder's files.
    revision: str = Field(pattern="^[0-9a-f]{40}$")
    takes: Literal["image", "text"]
    # The side of the images that the model sees, or the most tokens of a text.
    size: int = Field(gt=0, le=max(MAX_BACKBONE_SIDE, MAX_TOKENS))
    # For text, its column.
    column: str = ""
    # For images, how files are read, and the values of black and white in the training rows.
    form: Form | None = None
    shades: tuple[float, float] = (0, 255)

    @model_validator(mode="after")
    def _images_are_bounded(self) -> Self:
        if self.takes == "image":
            if self.size > MAX_BACKBONE_SIDE or not (self.form and self.form.shape):
                raise ValueError(f"images need a form, and a side of at most {MAX_BACKBONE_SIDE}")
            check_pixels(self.form.shape, "the saved settings are damaged")
        return self

    def features(self, source: Source) -> Features:
        from rich.console import Console
        from rich.progress import track

        key = self.model_dump_json()
        if key not in source.derived:
            rows = self._rows(source)
            console = Console(stderr=True)
            chunks = track(
                [slice(start, start + CHUNK_ROWS) for start in range(0, len(source), CHUNK_ROWS)],
                "Backbone features",
                console=console,
                transient=True,
                disable=not (console.is_terminal or console.is_jupyter),
            )
            values, cuts = zip(*(self._cached(rows[part]) for part in chunks), strict=True)
            source.derived[key] = Features(np.concatenate(values), sum(cuts))
        return source.derived[key]

    def _rows(self, source: Source) -> Any:
        if self.takes == "text":
            limit = self.size * CHARACTERS_PER_TOKEN
            return [text[:limit] for text in sentences(source, {self.column: "text"})]
        pixels = source.inputs
        if isinstance(pixels, Table) or source.kind != "image" or pixels.shape[1] not in (1, 3):
            raise UserError(f"{self.name} takes grey or colour images; {describe(source)}")
        # Files are read again, since the source holds them at a size for small networks.
        return source.originals or pixels

    def _cached(self, rows: Sequence[Any]) -> Features:
        folder = extraction.get().cache
        if folder is None:
            return self._computed(rows)
        path = folder / (digest_of(self.model_dump_json(), _digest(rows))[:32] + ENDING)
        # A zip file, because its checksum shows damage.
        with suppress(*DAMAGED), path.open("rb") as file:
            saved = np.load(file)
            return Features(saved["values"], int(saved["cut"]))
        features, packed = self._computed(rows), io.BytesIO()
        np.savez(packed, values=features.values, cut=features.cut)
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write(path, packed.getvalue())
            path.chmod(0o600)
        return features

    def _computed(self, rows: Sequence[Any]) -> Features:
        encode = _encoder(self.name, self.revision, self.takes, self.size, extraction.get().device)
        if self.takes == "text":
            return Features(encode(rows).numpy(), sum(encode.cuts(rows)))
        batches = (rows[start : start + BATCH_ROWS] for start in range(0, len(rows), BATCH_ROWS))
        return Features(torch.cat([encode(self._images(batch)) for batch in batches]).numpy())

    def _images(self, rows: Any) -> Tensor:
        """From an array or from files, at the model's size and between 0 and 1."""
        size = (self.size, self.size)
        if not isinstance(rows, np.ndarray):
            assert self.form
            read = read_images(rows, self.form._replace(shape=(3, *size)))
            if read.broken:
                raise UserError(f"{rows[next(iter(read.broken))]} can no longer be read")
            rows = read.pixels
        black, white = self.shades
        images = (Rows(rows).tensor().float() - black) / (white - black)
        return resized(images, size).clamp(0, 1)


@lru_cache(maxsize=1)
def _encoder(name: str, revision: str, takes: str, size: int, device: torch.device) -> Any:
    folder = hub.locate(name, revision)
    return (TextEncoder if takes == "text" else ImageEncoder)(folder, size, device)


def _digest(rows: Sequence[Any]) -> str:
    if isinstance(rows, np.ndarray):
        return Rows(rows).digest()
    contents = (_content(row) for row in rows)
    return digest_of(*(hashlib.sha256(content).digest() for content in contents))


def _content(row: Any) -> bytes:
    if isinstance(row, str):
        return row.encode()
    if isinstance(row, Path):
        return row.read_bytes()
    return repr((row.size, row.mode, row.getpalette())).encode() + row.tobytes()
