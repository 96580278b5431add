"""The web console: static pages that call the public API with the user's key."""
