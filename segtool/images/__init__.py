"""Reading, writing, measuring and comparing pictures."""
