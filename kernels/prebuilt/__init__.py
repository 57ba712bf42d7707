"""The package's build puts a shared library of all the kernels here, for each of its targets."""
