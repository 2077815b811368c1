"""The model of episodes that end: one motion, under an expected step and a sampled one."""
