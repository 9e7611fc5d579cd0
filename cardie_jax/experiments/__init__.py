"""From a set of images to trained and compared models."""
