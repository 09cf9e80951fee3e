"""The routes of llama.cpp's server that SillyTavern uses."""
