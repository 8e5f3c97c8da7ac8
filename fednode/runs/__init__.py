"""A run's folder: configuration, records and checkpoints."""
