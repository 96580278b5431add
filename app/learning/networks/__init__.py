"""Networks that turn images into templates: backbones, pooling and the VAEs."""
