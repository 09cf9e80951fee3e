"""What an engine is asked and what it answers. It is only data, so both sides import it."""
