"""The KV cache: blocks on the device, and the prefix cache in every tier."""
