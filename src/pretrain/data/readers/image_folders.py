"""The layout of a folder of images: which names are classes, and which are parts of a split."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import pandas as pd

from pretrain.config.data import Reading
from pretrain.data.readers.base import Form, Source, readable
from pretrain.data.readers.image_files import SUFFIXES
from pretrain.data.readers.image_sets import image_source, usual_form
from pretrain.errors import UserError
from pretrain.folders import STARTED

Folders = tuple[str, ...]

# The annotation that says in which part of a published split an image is.
PART = "part of the split"
NO_LABELS = re.compile(r"un_?label+ed|no_?labels?|unsupervised", re.IGNORECASE)
# What a folder is for, by a word in its name: Training, seg_test, val2017 and so on.
PART_WORDS = {
    "test": ("test", "testing", "testset", "holdout"),
    "validation": ("val", "valid", "validation", "dev", "eval", "evaluation"),
    "train": ("train", "training", "trainset", "trainval", "labelled", "labeled"),
    "unlabelled": ("pred", "predict", "prediction", "predictions"),
}


def folder_source(path: Path, reading: Reading, like: Form | None) -> Source:
    """The images under `path`, or the one image that it is."""
    folder = path if path.is_dir() else path.parent
    files, others = _list_images(folder) if path.is_dir() else ([Path(path.name)], 0)
    frame = describe_files(files)
    pictures = [folder / file for file in files]
    # The test images have no say in the size and depth.
    surveyed = list(compress(pictures, frame[PART] != "test")) or pictures
    form = like or usual_form(surveyed, reading.image_size)
    source = image_source(pictures, readable(folder.absolute().name), reading, form, frame)
    source.files = source.annotations.frame["file"].tolist()
    if len(set(source.annotations.text("class")) - {""}) > 1:
        source.default_target = "class"
    if others:
        source.notes.insert(0, f"skipped, not images: {others:,} of the files")
    return source


def with_test_part(source: Source, target: str | None) -> Source:
    """Hold out `test`, or failing that `validation`. A part without labels cannot be scored."""
    parts = source.annotations.text(PART)
    usable = parts[source.annotations.text(target) != ""] if target else parts
    held = next((part for part in ("test", "validation") if (usable == part).any()), None)
    warnings = list(source.warnings)
    if held != "test" and (parts == "test").any():
        scored = "the validation images" if held else "some of the labelled images"
        warnings.append(
            f"the test images of {source.origin} have no labels, so they serve pretraining, "
            f"and {scored} are scored instead"
        )
    return replace(
        source, in_test=(parts == held).to_numpy(bool) if held else None, warnings=warnings
    )


def _list_images(folder: Path) -> tuple[list[Path], int]:
    """Relative paths in an order that no file system changes, and the number of other files."""
    found, others, visited = [], 0, set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        # A link may lead back to a folder above it.
        visited.add(Path(parent).resolve())
        folders[:] = [name for name in sorted(folders) if _holds_data(Path(parent, name), visited)]
        within = Path(parent).relative_to(folder)
        visible = [name for name in files if not name.startswith(".")]
        images = [within / name for name in visible if name.lower().endswith(SUFFIXES)]
        found += images
        others += len(visible) - len(images)
    if not found:
        raise UserError(f"{folder} holds no images ({', '.join(SUFFIXES)})")
    return sorted(found, key=Path.as_posix), others


def _holds_data(folder: Path, visited: set[Path]) -> bool:
    hidden = folder.name.startswith((".", "__MACOSX"))
    is_run = (folder / STARTED).exists()
    return not (hidden or is_run or folder.resolve() in visited)


def describe_files(files: Sequence[Path]) -> pd.DataFrame:
    """Each image's `file`, its `class` and its part of the split; "" where there is none."""
    names = [readable(file.as_posix()) for file in files]
    places = [tuple(name.split("/")[:-1]) for name in names]
    distinct = list(dict.fromkeys(places))
    found = dict(zip(distinct, _classes_and_parts(distinct), strict=True))
    rows = [(name, *found[place]) for name, place in zip(names, places, strict=True)]
    return pd.DataFrame(rows, columns=["file", "class", PART])


def _classes_and_parts(places: Sequence[Folders]) -> list[tuple[str, str]]:
    places = _without_wrappers(places)
    children: dict[Folders, set[str]] = defaultdict(set)
    for place in places:
        for depth, name in enumerate(place):
            children[place[:depth]].add(name)
    splits = {parent for parent in children if _is_split(parent, children)}

    # Gather the folders of each part, without the name of the part itself.
    parts: dict[str, dict[int, Folders]] = defaultdict(dict)
    for position, place in enumerate(places):
        part, rest = "", place
        for depth, name in enumerate(place):
            if place[:depth] in splits and _part(name):
                # The class is below the part, as in train/cat, or above it, as in cat/train.
                part, rest = _part(name), place[depth + 1 :] or place[:depth][-1:]
                break
        if any(map(NO_LABELS.search, place)):
            part, rest = "unlabelled", ()
        parts[part][position] = rest

    found: dict[int, tuple[str, str]] = {}
    known = {rest[0] for rest in _without_wrappers(list(parts["train"].values())) if rest}
    for part, rests in parts.items():
        labels = [rest[0] if rest else "" for rest in _without_wrappers(list(rests.values()))]
        # A folder such as test/images or extra/ is no class if the training images lack it.
        stray = splits and (not part or len(set(labels) - {""}) == 1)
        for position, label in zip(rests, labels, strict=True):
            if stray and label not in known:
                label = next((name for name in rests[position] if name in known), "")
            found[position] = (label, part)
    return [found[position] for position in range(len(places))]


def _without_wrappers(places: Sequence[Folders]) -> Sequence[Folders]:
    """Drop leading folders that hold all the others, as an unpacked archive has."""
    while len({place[0] for place in places if place}) == 1 and max(map(len, places)) > 1:
        places = [place[1:] for place in places]
    return places


def _is_split(parent: Folders, children: dict[Folders, set[str]]) -> bool:
    """Whether the folders in `parent` are parts of a split. Beside `car`, `train` is a class."""
    parts = {name: _part(name) for name in children[parent]}
    training = [name for name, part in parts.items() if part == "train"]
    held_out = {"test", "validation"} & set(parts.values())
    has_classes = any((*parent, name) in children for name in training)
    if all(parts.values()):
        return bool(training) or len(held_out) == 2
    return bool(held_out) and has_classes


def _part(name: str) -> str:
    if NO_LABELS.search(name):
        return "unlabelled"
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    return next((part for part, known in PART_WORDS.items() if words.intersection(known)), "")
