"""Data sets, the activations of their images, and batches of those."""
