"""Finished policies, and their files."""
