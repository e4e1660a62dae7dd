"""The review queue, its calibration, and the result tables."""
