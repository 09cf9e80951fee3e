"""A reader for each format, from bytes to text. They are imported only in the child process that runs them."""
