"""Reads the bodies of requests, and holds them to their limits while they stream in."""
