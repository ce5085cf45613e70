"""Neural networks in NumPy: layers, likelihoods for their outputs, and training."""
