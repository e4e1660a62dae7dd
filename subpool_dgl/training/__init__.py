"""The one loop: networks, objectives, batches, ranks, checkpoints and metrics."""
