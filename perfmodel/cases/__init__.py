"""Seeded random pipelines for validation, aimed at each regime in turn."""

from perfmodel.cases.drawing import Case, random_cases
from perfmodel.cases.resizing import Gpu
from perfmodel.cases.rough import REGIMES

__all__ = ["REGIMES", "Case", "Gpu", "random_cases"]
