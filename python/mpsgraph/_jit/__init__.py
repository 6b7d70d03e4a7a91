"""`mg.jit`, which traces code written for NumPy."""
