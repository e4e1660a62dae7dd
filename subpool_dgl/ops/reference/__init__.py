"""The implementations in plain torch, which are the oracle and serve all other devices."""
