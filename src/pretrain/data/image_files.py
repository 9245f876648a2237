"""Reading a folder of images into one array of bytes."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pretrain.errors import UserError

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
        visible = [Path(parent, name) for name in files if not name.startswith(".")]
        images = [path.relative_to(folder) for path in visible if path.suffix.lower() in SUFFIXES]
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
    for path in paths[:: max(1, len(paths) // SURVEY)]:
        with suppress(*BROKEN), _open(path) as image:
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
    whole: list[int] = []
    broken = []
    for position, path in enumerate(paths):
        try:
            with _open(path) as image:
                pixels[len(whole)] = _convert(image, channels, (width, height))
            whole.append(position)
        except BROKEN:
            broken.append(str(path))
    if not whole:
        raise UserError(f"no image could be read; {broken[0]} is broken or too large")
    if broken:
        notes.append(f"skipped, broken or too large: {', '.join(broken)}")
    return pixels[: len(whole)], np.array(whole)


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    with (
        warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
        Image.open(path) as image,
    ):
        yield image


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
    image = image.convert("L" if channels == 1 else "RGB").resize(size, Image.Resampling.BICUBIC)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
