"""Tensor parallelism: the driver's process runs the engine, and workers repeat its steps on their parts."""
