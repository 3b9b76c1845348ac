"""Labelling whole files: rows → requests → new columns, with progress kept on disk."""
