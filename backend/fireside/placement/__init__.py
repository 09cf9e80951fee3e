"""Decides which device holds which tensors, from estimates of their memory. No torch here."""
