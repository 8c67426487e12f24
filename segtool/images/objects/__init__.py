"""Numbered objects: separating, matching, measuring and outlining them."""
