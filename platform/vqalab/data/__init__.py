"""Questions, images, splits and image features."""
