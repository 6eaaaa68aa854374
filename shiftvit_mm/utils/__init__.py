"""Plumbing that knows no model: the console, files and configs."""
