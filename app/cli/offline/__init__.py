"""The commands that need no server: train, evaluate and search-loss.

A command's own module only declares its options, so that --help is instant. Its `run_` module imports torch.
"""
