"""From files to batches: finding sources, the split, the cache and crops."""
