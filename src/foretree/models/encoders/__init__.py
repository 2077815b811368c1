"""Choosing what a camera tells of its frames."""
