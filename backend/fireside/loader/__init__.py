"""From a model's name to a decoder that is ready to run."""
