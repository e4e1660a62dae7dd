"""The Triton implementations. No result depends on the order in which programs run."""
