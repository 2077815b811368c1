"""Errors, atomic files, progress and workers. Nothing here knows of control."""
