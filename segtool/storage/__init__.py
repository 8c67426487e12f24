"""What segtool keeps on disk, how older versions of it are read, and what is never replaced."""
