"""Graph input: named datasets, users' files and tables, and synthetic graphs."""
