"""Saving, loading, export and drawing."""
