"""Models by name: which there are, what each remembers, and who may use it."""
