"""Plumbing that knows nothing of devices: errors, files, JSON and child processes."""
