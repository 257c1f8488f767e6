"""Real workloads as ordinary NumPy functions. Each module says whose definitions it follows."""

from benchmarks.ported import images, networks, polybench, solvers
from benchmarks.ported.catalog import WORKLOADS

__all__ = ["WORKLOADS", "images", "networks", "polybench", "solvers"]
