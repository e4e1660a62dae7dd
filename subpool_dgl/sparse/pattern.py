"""Stored pickles of `PoolingMatrix` name `Pattern` in this module."""

from ..ops import Pattern as Pattern
