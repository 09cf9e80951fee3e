"""Accounts, passwords and credentials."""
