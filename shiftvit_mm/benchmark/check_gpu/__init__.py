"""Everything that the Triton kernels must pass on a GPU before they become the default."""
