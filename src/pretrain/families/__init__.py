"""Pretraining objectives: the base class, shared mathematics, then one module per family."""
