"""Response distributions and links, as vectorised NumPy. A family knows no X."""
