"""Functions from images to numbers: descriptors, fits and metrics."""
