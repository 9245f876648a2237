"""Reading, splitting, augmenting and batching rows. Knows nothing of networks."""
