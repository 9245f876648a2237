"""Many images as one array: a common size, number of channels and depth."""

import struct
import warnings
import zlib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image, UnidentifiedImageError

from pretrain.config.data import Reading
from pretrain.data.readers import image_files, table_files
from pretrain.data.readers.arrays import check_pixels, shape_text
from pretrain.data.readers.base import (
    BYTE_WHITE,
    FLOAT_WHITE,
    INTEGER_WHITE,
    Form,
    Source,
    readable,
)
from pretrain.data.readers.image_files import Header, Picture
from pretrain.data.readers.table import some
from pretrain.errors import UserError

DEFAULT_SIDE = 64
DEPTHS = {BYTE_WHITE: "8-bit", INTEGER_WHITE: "16-bit", FLOAT_WHITE: "floating-point"}
# The usual size, channels and depth are judged from about this many images.
SURVEY = 500
# From this size on, most of a file's time goes to decoding, which threads can share.
THREADED_FILE_BYTES = 2**14
BROKEN = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    struct.error,
    zlib.error,
    Image.DecompressionBombError,
    Image.DecompressionBombWarning,
)


class ImageSet(NamedTuple):
    # (rows, channels, height, width), without the broken images.
    pixels: np.ndarray
    # The positions of the images that were read.
    kept: np.ndarray
    # Why each of the others could not be read, by position.
    broken: dict[int, str]
    # How many had another depth than the form's, and were rescaled to it.
    rescaled: int


def image_source(
    pictures: Sequence[Picture],
    origin: str,
    reading: Reading,
    like: Form | None,
    annotations: pd.DataFrame | None = None,
) -> Source:
    """Read `pictures` in the form `like`, or else in their own usual one."""
    form = like or usual_form(pictures, reading.image_size)
    if form.kind != "image":
        raise UserError(f"{origin} holds images, and the model was trained on {form.kind} data")
    if reading.kind not in ("auto", "image"):
        raise UserError(f"{origin} holds images, which cannot be read as data.kind={reading.kind}")
    images = read_images(pictures, form)
    frame = pd.DataFrame(index=range(len(pictures))) if annotations is None else annotations
    source = Source(
        origin,
        images.pixels,
        table_files.from_frame(frame.iloc[images.kept], origin),
        kind="image",
        originals=[pictures[k] for k in images.kept],
        white=form.white,
    )
    if images.broken:
        named = [f"{readable(str(pictures[k]))} ({why})" for k, why in images.broken.items()]
        source.notes.append(f"skipped, broken or too large: {some(named)}")
    if images.rescaled and form.white:
        source.warnings.append(
            f"{images.rescaled:,} images of {origin} are not {DEPTHS[form.white]} like the rest, "
            "and were rescaled as if they used their type's whole range; save all images alike"
        )
    return source


def usual_form(pictures: Sequence[Picture], side: int | None) -> Form:
    """The commonest size and depth, with the longer side `side` or at most the default."""
    headers: list[Header] = []
    for picture in _surveyed(pictures):
        with suppress(*BROKEN), _refusing_bombs():
            headers.append(image_files.read_header(picture))
    headers = headers or [Header(1, 1, 1, BYTE_WHITE, True)]
    size = Counter((h.height, h.width) for h in headers).most_common(1)[0][0]
    white = Counter(h.white for h in headers).most_common(1)[0][0]
    channels = Counter(h.channels for h in headers).most_common(1)[0][0]
    if channels == 1 and any(h.channels == 3 for h in headers):
        channels = 3
    factor = (side or min(DEFAULT_SIDE, max(size))) / max(size)
    shape = (channels, *(max(1, round(length * factor)) for length in size))
    check_pixels(shape, "set a smaller data.image_size")
    return Form("image", shape, white)


def read_images(pictures: Sequence[Picture], form: Form) -> ImageSet:
    """Read every image in `form`. Broken ones are left out, unless all are."""
    assert form.shape
    try:
        dtype = np.uint8 if form.white == BYTE_WHITE else np.float32
        pixels = np.empty((len(pictures), *form.shape), dtype)
    except MemoryError as error:
        raise UserError(
            f"{len(pictures):,} images of {shape_text(form.shape)} do not fit in memory; "
            "set a smaller data.image_size, or save them as a .npy file"
        ) from error
    broken: dict[int, str] = {}

    def read(position: int) -> bool:
        try:
            pixels[position], rescaled = _in_form(pictures[position], form)
        except UserError:
            raise
        except BROKEN as error:
            unknown = isinstance(error, UnidentifiedImageError)
            broken[position] = "not an image" if unknown else " ".join(str(error).split())[:100]
            return False
        return rescaled

    with _refusing_bombs(), ThreadPoolExecutor(torch.get_num_threads()) as threads:
        rescaled = sum((threads.map if _are_large(pictures) else map)(read, range(len(pictures))))
    if len(broken) == len(pictures):
        raise UserError(f"no image could be read; {pictures[0]}: {broken[0]}")
    kept = np.delete(np.arange(len(pictures)), list(broken))
    # In place, since a copy would double the memory.
    for row in np.flatnonzero(kept != np.arange(len(kept))):
        pixels[row] = pixels[kept[row]]
    return ImageSet(pixels[: len(kept)], kept, dict(sorted(broken.items())), rescaled)


def _in_form(picture: Picture, form: Form) -> tuple[np.ndarray, bool]:
    """The pixels, and whether they had to be brought to the form's depth."""
    assert form.shape
    channels = form.shape[0]
    if form.eight_bit and channels in (1, 3):
        return image_files.read_ordinary(picture, form.shape), False
    header = image_files.read_header(picture)
    if channels in (1, 3) and header.ordinary:
        pixels = image_files.read_ordinary(picture, form.shape)
    elif header.channels == channels or {header.channels, channels} == {1, 3}:
        pixels = image_files.read_planes(picture, form.shape[1:])
        pixels = pixels.mean(0, keepdims=True) if channels == 1 else pixels
    else:
        raise UserError(
            f"{picture} has {header.channels} channels (pages and bands) where {channels} are "
            "needed; save all images alike"
        )
    rescale = form.white not in (None, header.white)
    if form.white and rescale:
        pixels = pixels * (form.white / header.white)
    if form.white == BYTE_WHITE and pixels.dtype != np.uint8:
        pixels = image_files.to_bytes(pixels)
    return pixels, rescale


def _are_large(pictures: Sequence[Picture]) -> bool:
    files = [p for p in _surveyed(pictures) if isinstance(p, Path) and p.is_file()]
    return sum(path.stat().st_size for path in files) > THREADED_FILE_BYTES * len(files)


def _surveyed(pictures: Sequence[Picture]) -> Sequence[Picture]:
    return pictures[:: max(1, len(pictures) // SURVEY)]


def _refusing_bombs() -> warnings.catch_warnings:
    """Makes an oversized image an error, in all threads at once."""
    return warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning)
