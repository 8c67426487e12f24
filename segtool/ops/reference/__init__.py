"""Every kernel in plain torch: the tests' oracle, and what devices other than CPU and CUDA run."""
