"""Running a model that was written in stock PyTorch on the fused kernels.

Dynamo, the front end of `torch.compile`, captures the model's tensor operations as graphs, keeps
its other effects, and checks before each call that a graph still holds. `backend` takes each graph:
`rewrite` puts a `Chain` in place of each run of layers that `patterns` knows, and `layout` hides
that chains work in channels_last. `accelerated` is the module that users get.
"""
