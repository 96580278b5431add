"""What must be read or mended in each format's bytes before Pillow sees them."""
