"""Finds the passages of long documents that bear on a question, by words and by meaning."""
