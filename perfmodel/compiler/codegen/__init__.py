"""Writes a kernel's OpenCL C, and counts its work."""
