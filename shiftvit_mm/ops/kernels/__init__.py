"""Triton kernels for the shift block and its norm.

`support` and `operators` are safe to import anywhere. The other modules import Triton.
"""
