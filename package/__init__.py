"""An image classifier that learns new classes from a few photos while it runs."""
