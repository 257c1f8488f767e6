"""Cuts the work into tiles and work-groups, and finds each tensor its memory."""
