"""The training and validation loops, and their parts: the loader and the step."""
