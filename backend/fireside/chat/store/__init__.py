"""Everything on disk. Each module but `database` is plain functions over a transaction."""
