"""The classes that users construct, and the pipeline that fits them."""
