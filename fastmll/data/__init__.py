"""Validation of user input, and its conversion to the formats that the kernels require."""
