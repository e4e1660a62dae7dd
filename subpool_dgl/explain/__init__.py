"""Attributes a node's score to the columns of the user's tables, and describes the result."""
