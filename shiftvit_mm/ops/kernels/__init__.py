"""Triton kernels for the shift block, its norm and the detectors' heads.

`support`, `operators`, `guard` and `checks` are safe to import anywhere. The rest need Triton.
"""
