"""Numbered objects: separating, matching, measuring and outlining them.

SciPy and scikit-image are named in full, here and in the task, as they then load each part at its
first use, and not at the start of every command.
"""
