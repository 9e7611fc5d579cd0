"""The operators that can be applied to a photo, and the files that hold them."""
