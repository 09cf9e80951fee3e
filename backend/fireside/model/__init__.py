"""Model families, the layers that they are built from, and the forward pass."""
