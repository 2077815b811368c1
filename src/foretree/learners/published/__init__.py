"""The algorithms of Ernst et al. and of Maire, as published."""
