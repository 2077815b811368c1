"""How good a policy is, from a log or from an environment."""
