"""Reading, writing and scoring masks."""
