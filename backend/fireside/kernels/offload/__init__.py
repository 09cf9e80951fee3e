"""Weights that stay in RAM while a GPU runs their layer; see docs/internals/offloading.md."""
