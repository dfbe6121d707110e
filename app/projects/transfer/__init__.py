"""Imports of whole catalogues, and exports."""
