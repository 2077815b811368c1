"""From observations to the states that regressors see: scaling and memory."""
