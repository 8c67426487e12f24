"""Finding, reading, writing and comparing pictures."""
