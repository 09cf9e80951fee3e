"""Other vendors' APIs, on the same engine and KV cache as the page."""
