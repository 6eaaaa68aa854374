"""Triton kernels for the shift block and its norm.

`support`, `operators`, `guard` and `checks` are safe to import anywhere. The rest need Triton.
"""
