"""What stands in for the messages that have left the window: chapters, recalled passages and pinned facts."""
