"""Plumbing that knows nothing of devices: errors, files, units, JSON and child processes."""
