"""Timings, where they came from, and their file."""
