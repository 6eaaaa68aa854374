"""The operators of R-CNN heads, on a whole padded batch at once."""
