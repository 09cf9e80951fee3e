"""Pictures as a model sees them: how many tokens each takes, and the towers that give those their embeddings."""
