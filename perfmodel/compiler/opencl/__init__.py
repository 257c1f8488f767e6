"""Stages in OpenCL C: their arguments, the data that steers them, and their steps in a program."""
