"""Run a model on overlapping tiles of a large image, and stitch its answers into one."""
