"""Distances, kernel functions and the methods that are built on them."""
