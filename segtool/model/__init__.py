"""The network, and its export."""
