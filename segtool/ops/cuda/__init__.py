"""The Triton kernels, in a file for each op."""
