"""Tensors in, tensors out. Nothing here knows of the web, the database or the settings."""
