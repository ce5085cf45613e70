"""Linear algebra on p x p matrices."""
