"""Reading a folder of images into one array of bytes."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from pretrain.errors import UserError
from pretrain.folders import STARTED

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".pgm",
    ".ppm",
)
GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
DEFAULT_SIDE = 64
# The usual size and colour of a folder's images are judged from this many.
SURVEY = 500
# From this size on, most of a file's time goes to decoding, which threads can share.
THREADED_FILE_BYTES = 2**14
BROKEN = (
    OSError,
    ValueError,
    SyntaxError,
    Image.DecompressionBombError,
    Image.DecompressionBombWarning,
)


def list_images(folder: Path, notes: list[str]) -> list[Path]:
    """Relative paths, in an order that does not depend on the file system."""
    found, others = [], 0
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        # A run's figures are no data.
        folders[:] = [name for name in folders if not Path(parent, name, STARTED).exists()]
        within = Path(parent).relative_to(folder)
        visible = [name for name in files if not name.startswith(".")]
        images = [within / name for name in visible if name.lower().endswith(SUFFIXES)]
        found += images
        others += len(visible) - len(images)
    if not found:
        raise UserError(f"{folder} holds no images ({', '.join(SUFFIXES)})")
    if others:
        notes.append(f"skipped, not images: {others} file{'s' * (others > 1)}")
    return sorted(found, key=Path.as_posix)


def usual_shape(paths: Sequence[Path], side: int | None) -> tuple[int, int, int]:
    """The commonest size, its longer side `side` or at most the default; grey if all are."""
    sizes: Counter[tuple[int, int]] = Counter()
    grey = True
    for path in _surveyed(paths):
        with suppress(*BROKEN), _refusing_bombs(), Image.open(path) as image:
            sizes[image.size] += 1
            grey &= image.mode in GREY_MODES
    width, height = sizes.most_common(1)[0][0] if sizes else (1, 1)
    factor = (side or min(DEFAULT_SIDE, max(width, height))) / max(width, height)
    return 1 if grey else 3, max(1, round(height * factor)), max(1, round(width * factor))


def read_images(
    paths: Sequence[Path], shape: Sequence[int], notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Pixels as (rows, channels, height, width), and the positions of the files that were whole."""
    channels, height, width = shape
    if channels not in (1, 3):
        raise UserError(
            f"the model takes {channels} channels, which image files lack; use a .npy file"
        )
    pixels = np.empty((len(paths), *shape), np.uint8)

    def read(position: int) -> bool:
        with suppress(*BROKEN), Image.open(paths[position]) as image:
            pixels[position] = _convert(image, channels, (width, height))
            return True
        return False

    with _refusing_bombs(), ThreadPoolExecutor(torch.get_num_threads()) as threads:
        spread = threads.map if _are_large(paths) else map
        whole = np.array(list(spread(read, range(len(paths)))))
    broken = list(map(str, compress(paths, ~whole)))
    if not whole.any():
        raise UserError(f"no image could be read; {broken[0]} is broken or too large")
    if broken:
        notes.append(f"skipped, broken or too large: {', '.join(broken)}")
    kept = np.flatnonzero(whole)
    # In place, since a copy would double the memory.
    for row in np.flatnonzero(kept != np.arange(len(kept))):
        pixels[row] = pixels[kept[row]]
    return pixels[: len(kept)], kept


def _are_large(paths: Sequence[Path]) -> bool:
    sizes = [path.stat().st_size for path in _surveyed(paths) if path.is_file()]
    return sum(sizes) > THREADED_FILE_BYTES * len(sizes)


def _surveyed(paths: Sequence[Path]) -> Sequence[Path]:
    return paths[:: max(1, len(paths) // SURVEY)]


def _refusing_bombs() -> warnings.catch_warnings:
    """For all threads at once."""
    return warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning)


def _convert(image: Image.Image, channels: int, size: tuple[int, int]) -> np.ndarray:
    # Lets a large JPEG be decoded at a fraction of its size.
    image.draft(None, (2 * max(size),) * 2)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip at 255 rather than scale.
        white = 1 if image.mode == "F" else 65535
        image = Image.fromarray(
            (np.asarray(image) / white * 255).round().clip(0, 255).astype(np.uint8)
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    # Pillow would copy an image that needs no change.
    if image.mode != (mode := "L" if channels == 1 else "RGB"):
        image = image.convert(mode)
    if image.size != size:
        image = image.resize(size, Image.Resampling.BICUBIC)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
