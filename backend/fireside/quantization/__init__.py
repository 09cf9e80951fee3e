"""Quantised weight formats, and the methods that quantise."""
