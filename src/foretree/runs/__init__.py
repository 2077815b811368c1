"""A run of `train`: its loop, the log that it may start from, and its checkpoint."""
