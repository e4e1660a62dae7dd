"""Model inputs: labels and splits, feature encodings, and neighbor aggregates."""
