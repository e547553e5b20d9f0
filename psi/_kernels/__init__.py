"""numba kernels: arrays in, arrays out. They know no protocol.

numba checks no bounds, so each kernel is private to a wrapper that fixes its shapes.
"""
