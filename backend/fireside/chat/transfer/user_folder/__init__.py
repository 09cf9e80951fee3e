"""A SillyTavern user's whole folder, which is also what its backup ZIP holds."""
