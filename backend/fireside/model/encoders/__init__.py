"""Encoders that turn a text into one vector. They are small, and run on the CPU in plain PyTorch."""
