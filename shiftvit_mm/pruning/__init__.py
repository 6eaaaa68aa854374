"""Attention removal (Lin et al., CVPR 2024): choose layers, fade them out, look at the result."""
