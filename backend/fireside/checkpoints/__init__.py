"""Model files: the Hugging Face hub, safetensors and GGUF."""
