"""Tool calls in each family's syntax: finding which one a template uses, holding a model to it, and reading it."""
