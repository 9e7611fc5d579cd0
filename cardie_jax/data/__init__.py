"""Sets of images: pairs, labels, layouts, prepared sets and training crops."""
