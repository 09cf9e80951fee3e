"""The library: one object, whether its model is in this process or on a server. Only `local` imports torch."""
