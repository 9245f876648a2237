"""Blocks, the stack they form, and the decoder that mirrors it."""
