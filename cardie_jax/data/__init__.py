"""Files to arrays: finding, reading, pairing and writing images and tables."""
