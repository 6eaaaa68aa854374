"""A run's folder: choosing it, its checkpoints, and its history."""
