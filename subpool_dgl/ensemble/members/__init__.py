"""One file per member type. `registry.py` lists them."""
