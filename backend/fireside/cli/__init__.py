"""The `fireside` command, a module for each subcommand."""
