"""Grids of jobs from TOML files: the runner, its workers, tables and figures."""
