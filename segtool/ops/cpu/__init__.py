"""Launchers of the C++ kernels, in a file for each op."""
