"""Typed settings, and composing them with Hydra. Nothing here imports torch."""
