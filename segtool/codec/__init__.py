"""Pictures as compressed bytes. A pyramid is coded level by level, with odds from a network."""
