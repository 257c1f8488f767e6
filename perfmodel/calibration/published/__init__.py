"""Coarse models of devices that are not at hand, from clpeak's logs and from datasheets."""
