"""Branchy scans in Cython: compiled at install time, so there is no wait on first use."""
