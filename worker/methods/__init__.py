"""The methods of a night. Nothing here knows of the web, the database or the settings."""
