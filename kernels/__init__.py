"""Everything that fastmll compiles. These modules know arrays only, and check nothing.

Numba does the arithmetic; Cython does the branchy scans.
"""
