"""The OpenAI API, on the same engine and cache as the page."""
