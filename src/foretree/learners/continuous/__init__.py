"""Anticipative reinforcement learning (Maire): control with continuous actions."""
