"""Hashes that tell whether data, or all that a stage depends on, is still the same."""

import hashlib


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
