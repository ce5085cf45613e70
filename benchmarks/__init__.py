"""Time regressa beside its peers, from a frame to coefficients and standard errors: `python -m benchmarks`."""
