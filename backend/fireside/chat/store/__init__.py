"""Everything on disk. `folder`, `file`, `database` and `backups` keep the files, and the other modules hold the SQL."""
