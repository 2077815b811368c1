"""Logs as people have them, to `Transitions` and back."""
