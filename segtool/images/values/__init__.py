"""Ranges of values, their way into the network and back, and scores."""
