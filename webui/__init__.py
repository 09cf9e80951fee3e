"""The page: templates and static files, shipped inside the wheel."""
