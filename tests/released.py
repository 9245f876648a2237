"""The folders that version 0.2.0 wrote; fixtures/write_released.py made the archive."""

import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).parent / "fixtures" / "released-0.2.0.tar.xz"


def read_member(name):
    with tarfile.open(ARCHIVE) as archive:
        return archive.extractfile(name).read()


def unpack(folder):
    """Put all the folders in `folder`, with their data and `commands.json`, which made them."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    # Where they were written, as far as the saved settings know.
    for path in folder.rglob("*"):
        if path.suffix in (".json", ".yaml"):
            path.write_bytes(path.read_bytes().replace(b"/released", folder.as_posix().encode()))
    return folder
