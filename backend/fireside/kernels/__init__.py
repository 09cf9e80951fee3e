"""One kernel interface with three implementations: cpu, cuda and a plain PyTorch reference."""
