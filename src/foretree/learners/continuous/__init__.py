"""Anticipative reinforcement learning (Maire): an actor, critics and a model."""
