"""Sending events to the addresses that an admin gave."""
