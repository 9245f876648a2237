"""A trained model: opening it, predictions, outliers and export."""
