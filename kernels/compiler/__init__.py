"""From a kernel's Python source to machine code, at build time or at its first call."""
