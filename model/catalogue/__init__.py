"""Reads a catalogue of photos and their classes, from a folder or a zip."""
