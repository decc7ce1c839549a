"""A run's folder: checkpoints, resuming and publishing."""
