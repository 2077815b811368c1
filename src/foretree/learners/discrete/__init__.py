"""Fitted Q iteration: discrete actions, with trees."""
