"""What follows from a fit: errors, tests, residuals and diagnostics, on arrays and tiles."""
