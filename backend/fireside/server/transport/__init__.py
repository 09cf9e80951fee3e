"""HTTP on the event loop, below Flask."""
