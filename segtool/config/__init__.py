"""What a config may say, and reading one. Nothing here needs torch."""
