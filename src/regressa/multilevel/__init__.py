"""The mathematics of mixed models, on arrays."""
