"""The model file: codecs with explicit keys, and migrations of older formats."""
