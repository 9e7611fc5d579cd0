"""The architectures of the classifiers and detectors."""
