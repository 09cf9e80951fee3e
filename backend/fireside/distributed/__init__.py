"""Tensor parallelism: the leader's process runs the engine, and followers repeat its steps on their parts."""
