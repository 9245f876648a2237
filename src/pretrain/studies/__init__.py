"""Runs, grids and comparisons, and the records they leave."""
