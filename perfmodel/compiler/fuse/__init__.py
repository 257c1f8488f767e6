"""Decides which kernels a graph becomes, and what each computes."""
