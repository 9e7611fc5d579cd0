"""Pure JAX on arrays: colour, descriptors, fits, operators and metrics."""
