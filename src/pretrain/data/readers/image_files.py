"""Decoding one image file, without losing any of its depth, pages or bands."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch.nn import functional as F

from pretrain.data.readers.arrays import MAX_CHANNELS
from pretrain.data.readers.base import BYTE_WHITE, FLOAT_WHITE, INTEGER_WHITE
from pretrain.errors import UserError

# A file, or an image that the user's program has opened.
Picture = Path | Image.Image

TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".webp",
    ".pgm",
    ".ppm",
    *TIFF_SUFFIXES,
)
GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
# The EXIF orientations that turn an image by a quarter.
QUARTER_TURNS = (5, 6, 7, 8)
TIFF_GREY, TIFF_RGB, TIFF_UNCOMPRESSED = 1, 2, 1
# Over all pages and bands of a TIFF file; about as much as Pillow accepts of a colour image.
MAX_FILE_VALUES = 2**28


class Header(NamedTuple):
    """What a file holds, known without decoding it."""

    channels: int
    height: int
    width: int
    white: int
    # Whether it is one 8-bit picture, perhaps transparent, which Pillow can convert and resize.
    ordinary: bool


def read_header(picture: Picture) -> Header:
    if _is_tiff(picture):
        with _tiff_pages(picture) as pages:
            first, channels = pages[0], len(pages) * pages[0].samplesperpixel
            white = _white(first.dtype)
            # Other colour models, such as a palette or CMYK, have no further bands.
            usual_bands = {TIFF_GREY: 1, TIFF_RGB: 3}.get(first.photometric, first.samplesperpixel)
            if white != BYTE_WHITE or channels > usual_bands:
                ordinary = white == BYTE_WHITE and len(pages) == 1 and _has_alpha(first)
                return Header(channels, first.imagelength, first.imagewidth, white, ordinary)
    with _opened(picture) as image:
        width, height = image.size
        white = {"I": INTEGER_WHITE, "F": FLOAT_WHITE}.get(image.mode[0], BYTE_WHITE)
        if _is_deep_colour_png(image):
            white = INTEGER_WHITE
        # Pillow reports the size of a TIFF as it is after the turn.
        if white == BYTE_WHITE and image.format != "TIFF" and _orientation(image) in QUARTER_TURNS:
            width, height = height, width
        channels = 1 if image.mode in GREY_MODES else 3
        return Header(channels, height, width, white, white == BYTE_WHITE)


def read_ordinary(picture: Picture, shape: tuple[int, ...]) -> np.ndarray:
    """The first page as 8-bit grey or colour, upright, set on white and resized to `shape`."""
    channels, height, width = shape
    with _opened(picture) as image:
        # Lets a large JPEG be decoded at a fraction of its size.
        image.draft(None, (2 * max(width, height),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            # Pillow's own conversion would clip at 255 rather than scale.
            white = FLOAT_WHITE if image.mode == "F" else INTEGER_WHITE
            image = Image.fromarray(to_bytes(np.asarray(image) / white * BYTE_WHITE))
        if image.has_transparency_data:
            background = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(background, image.convert("RGBA"))
        # Pillow would copy an image that needs no change.
        mode = "L" if channels == 1 else "RGB"
        if image.mode != mode:
            image = image.convert(mode)
        if image.size != (width, height):
            image = image.resize((width, height), Image.Resampling.BICUBIC)
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def read_planes(picture: Picture, size: tuple[int, ...]) -> np.ndarray:
    """Every page and band at its own values, as float32 (channels, *size)."""
    if _is_tiff(picture):
        with _tiff_pages(picture) as pages:
            planes = np.concatenate([_tiff_planes(picture, page) for page in pages])
    else:
        with _opened(picture) as image:
            deep = _is_deep_colour_png(image)
            planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)[:3]
        if deep:
            planes = 256 * planes.astype(np.uint16) + _low_bytes(picture)
    return resized(torch.from_numpy(planes.astype(np.float32))[None], size)[0].numpy()


def resized(images: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    if images.shape[2:] == size:
        return images
    return F.interpolate(images, size, mode="bilinear", antialias=True)


def to_bytes(pixels: np.ndarray) -> np.ndarray:
    return pixels.round().clip(0, BYTE_WHITE).astype(np.uint8)


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    with Image.open(picture) if isinstance(picture, Path) else picture.copy() as image:
        yield image


def _orientation(image: Image.Image) -> int | None:
    # Without this check, Pillow would decode a whole PNG in search of the tag.
    return image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else None


def _white(dtype: np.dtype) -> int:
    if dtype.kind == "f":
        return FLOAT_WHITE
    return BYTE_WHITE if dtype in (np.uint8, np.bool_) else INTEGER_WHITE


def _is_deep_colour_png(image: Any) -> bool:
    return image.format == "PNG" and any(tile[3] in ("RGB;16B", "RGBA;16B") for tile in image.tile)


def _low_bytes(picture: Any) -> np.ndarray:
    """Of 16-bit colour, Pillow keeps the high bytes; told the other byte order, the low ones."""
    image: Any
    with Image.open(picture) as image:
        image.tile = [tile._replace(args=tile.args.replace("16B", "16L")) for tile in image.tile]
        return np.asarray(image).transpose(2, 0, 1)[:3]


def _is_tiff(picture: Picture) -> bool:
    if not isinstance(picture, Path) or picture.suffix.lower() not in TIFF_SUFFIXES:
        return False
    with picture.open("rb") as file:
        return file.read(2) in (b"II", b"MM")


def _has_alpha(page: Any) -> bool:
    """Whether a TIFF page's only further band is declared as its transparency."""
    return page.extrasamples in ((1,), (2,))


@contextmanager
def _tiff_pages(path: Any) -> Iterator[list[Any]]:
    """The pages of the first one's size; smaller ones are previews."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        pages: list[Any] = list(islice(file.pages, MAX_CHANNELS + 1))
        if not pages or pages[0].dtype is None:
            raise ValueError("it holds no image")
        pages = [page for page in pages if page.shape == pages[0].shape]
        if len(pages) * pages[0].samplesperpixel > MAX_CHANNELS:
            raise UserError(f"{path} has more than {MAX_CHANNELS} pages and bands; keep fewer")
        if len(pages) * math.prod(pages[0].shape) > MAX_FILE_VALUES:
            raise ValueError(f"it holds more than {MAX_FILE_VALUES:,} values")
        yield pages


def _tiff_planes(path: Any, page: Any) -> np.ndarray:
    """tifffile needs `imagecodecs` for LZW or JPEG, so Pillow reads what it can read exactly."""
    colour = page.dtype == np.uint8 and (page.samplesperpixel == 3 or _has_alpha(page))
    grey = page.samplesperpixel == 1 and page.dtype in (np.uint8, np.uint16, np.float32)
    if page.compression != TIFF_UNCOMPRESSED and (colour or grey):
        with Image.open(path) as image:
            image.seek(page.index)
            return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    values = np.moveaxis(page.asarray(), [page.axes.index("Y"), page.axes.index("X")], [-2, -1])
    return values.reshape(-1, *values.shape[-2:])
