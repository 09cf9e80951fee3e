"""What each open socket is told."""
