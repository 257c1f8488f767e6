"""The steps of `scale`: run a command, split each run's time, and fit each part in the parameter."""
