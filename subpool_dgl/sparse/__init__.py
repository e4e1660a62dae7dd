"""Sparse matrices and their differentiable products."""
