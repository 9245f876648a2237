"""What is kept on disk: a run's folder, the stage cache and checkpoints."""
