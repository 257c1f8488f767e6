"""Priced commands in, time out. It knows no Model."""
