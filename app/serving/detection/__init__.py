"""Finds the objects of a project's classes in a photo."""
