"""The model of a system by itself: identifying it, simulating it, and acting in it."""
