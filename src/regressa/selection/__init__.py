"""Validation, search and comparison of any model, and what its predictions rest on."""
