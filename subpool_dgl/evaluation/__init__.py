"""One transfer job from start to end: methods by name, shared splits, scoring and comparison."""
