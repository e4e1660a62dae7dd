"""Readers for the files, tables and graph libraries that users bring."""
