"""The protocol between the web process and the engine process, and its two ends."""
