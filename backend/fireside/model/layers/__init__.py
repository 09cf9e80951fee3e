"""The blocks that decoder layers are made of. Importing them loads no torch, so memory can be planned without it."""
