"""Extra-Trees in Numba. This package knows nothing of reinforcement learning."""
