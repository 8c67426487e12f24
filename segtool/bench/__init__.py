"""Benchmarks: of ops, of whole models and of each layer."""
