"""Configs, the network and the model file."""
