"""Losses, the two training stages, calibration, data sets and evaluation."""
