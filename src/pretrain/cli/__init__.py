"""The command line: arguments, commands and all printing."""

from pretrain.cli.entry import main

__all__ = ["main"]
