"""A given policy's value and its interval."""
