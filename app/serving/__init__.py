"""Loaded versions, their support sets, and the swap between them."""
