"""Metrics."""

from .results_file import score_predictions

__all__ = ["score_predictions"]
