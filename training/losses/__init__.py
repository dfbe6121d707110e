"""The losses of both papers, one function to an equation."""
