"""Until inference/ imports FORMAT from storage.record."""

from pretrain.storage.record import FORMAT

__all__ = ["FORMAT"]
