"""The demo, and the two papers' experiments and figures."""
