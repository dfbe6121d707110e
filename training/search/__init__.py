"""The search for a better stage 1 loss."""
