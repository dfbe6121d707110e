"""Answers from the live version of each project. Nothing here imports torch."""
