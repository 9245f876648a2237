"""Tensors and facts in one file, which is read back whole or not at all."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from pretrain.folders import replacing

DIGEST_BYTES = 32


class Entry(NamedTuple):
    tensors: Mapping[str, Tensor]
    facts: Any


def serialise(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({n: t.detach().cpu().contiguous() for n, t in tensors.items()})


def pack(entry: Entry) -> bytes:
    """A checksum, a line of JSON, then safetensors."""
    content = json.dumps(entry.facts).encode() + b"\n" + serialise(entry.tensors)
    return hashlib.sha256(content).digest() + content


def put(path: Path, packed: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(packed)


def get(path: Path) -> Entry | None:
    """None if the file is missing or damaged."""
    try:
        packed = path.read_bytes()
    except OSError:
        return None
    content = packed[DIGEST_BYTES:]
    if hashlib.sha256(content).digest() != packed[:DIGEST_BYTES]:
        return None
    facts, _, tensors = content.partition(b"\n")
    return Entry(safetensors.torch.load(tensors), json.loads(facts))
