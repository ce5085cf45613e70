"""Regression from R-style formulas."""
