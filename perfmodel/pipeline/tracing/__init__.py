"""NumPy functions as pipelines: stand-ins record values, and those are written as a config."""
