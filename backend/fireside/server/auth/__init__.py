"""Accounts, credentials and access control."""
