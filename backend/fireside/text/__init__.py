"""Tokenizers, chat templates, detokenising and stop strings. Nothing here imports torch."""
