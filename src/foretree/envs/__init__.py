"""foretree's Gymnasium environments. Each module is imported only when its environment is made."""

import gymnasium as gym

# Khepera counts its own steps, since reflexes use some up inside `step`.
for _name, _module, _limit in [
    ("PixelNavigation", "pixel_navigation", 20),
    ("CarOnHill", "car_on_hill", 300),
    ("HIVTreatment", "hiv_treatment", 200),
    ("Khepera", "khepera", None),
    ("Thruster", "thruster", 150),
]:
    gym.register(f"foretree/{_name}-v0", f"{__name__}.{_module}:{_name}", max_episode_steps=_limit)
