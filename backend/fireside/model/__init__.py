"""Checkpoints on disk, and the forward pass that runs them."""
