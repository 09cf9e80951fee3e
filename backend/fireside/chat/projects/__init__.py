"""Projects: folders of conversations that share instructions, documents and settings."""
