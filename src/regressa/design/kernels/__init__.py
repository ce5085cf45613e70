"""The products of a block matrix, in Numba.

Each takes the addresses of the numeric columns (0 for the constant), their centres and scales, and a row for each
block: its start in the working order, its column of values (-1 for ones), its cells, and the address and width of its
codes. Rows that are left out have weight zero, and may hold anything.

A module compiles its kernels when it is imported, so a fit pays only for `fitting`.
"""
