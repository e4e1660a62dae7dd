"""The races on a GPU. They use generated graphs, and the real ones in SUBPOOL_DATA if present."""
