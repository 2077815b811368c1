"""Driving a Khepera robot to a pole by its linear camera (Maire, section 4)."""

from foretree.envs.khepera.link import RobotError
from foretree.envs.khepera.task import Khepera

__all__ = ["Khepera", "RobotError"]
