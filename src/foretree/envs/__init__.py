"""foretree's Gymnasium environments. Each module is imported only when its environment is made."""

import gymnasium as gym

gym.register(
    "foretree/PixelNavigation-v0",
    "foretree.envs.pixel_navigation:PixelNavigation",
    max_episode_steps=20,
)
