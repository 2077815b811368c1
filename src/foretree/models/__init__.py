"""Models of a log: its dynamics and its practice, and how far they hold."""
