"""Stage 1: makes a base, offline."""
