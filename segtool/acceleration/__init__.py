"""Running a model that was written in stock PyTorch on the fused kernels.

`tracing` reads a module's `forward` as a graph, `rewrite` puts a `Chain` in place of each run of
layers that `patterns` knows, and `views` chooses a graph, or the module's own code, for each call.
"""
