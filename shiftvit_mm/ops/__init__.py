"""Tensors in, tensors out: these modules know torch and no model."""
