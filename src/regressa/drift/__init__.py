"""Coefficients that follow random walks: filters, smoothers, and the search for the size of their steps."""
