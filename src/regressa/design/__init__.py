"""From a formula and a table to tiles of a model matrix that is never built whole."""
