"""Functions from images to images: conditions, noise and classical enhancers."""
