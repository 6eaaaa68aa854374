"""Recognise a user's folder, check it, and fit a config to it."""

from .prepare import PreparedData, prepare_data

__all__ = ["PreparedData", "prepare_data"]
