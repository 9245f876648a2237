"""What the user sees: progress, tables, verdicts and TensorBoard."""
