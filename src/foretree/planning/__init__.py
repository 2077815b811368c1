"""Looking ahead: rollouts, objectives and limits."""
