"""Reads users' tables into a graph, and writes tables of results.

A graph is read in three steps:

1. `directory` finds the files, and gives each a role: nodes, edges or labels.
2. `reading` parses each file or DataFrame into a `Table` of Arrow columns.
3. `graph.build_graph` infers the role of each column, matches the ids, and returns a `GraphData`.
"""
