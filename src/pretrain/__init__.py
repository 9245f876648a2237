"""Stacked pretraining, compared fairly with random initialisation."""
