"""Transitions, and the maps between the user's columns and labels and plain arrays."""
