"""OpenCL C in, Work out. `counter` is the way in; the modules that it does not import run in its child."""
