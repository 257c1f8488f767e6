"""The factor experiment: what a launch is made of, and what changes its cost."""
