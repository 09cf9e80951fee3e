"""From a branch of the message tree to a prompt."""
