"""`fit` and `train`, and the papers' algorithms."""
