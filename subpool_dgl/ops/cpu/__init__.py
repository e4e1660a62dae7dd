"""The C++/OpenMP implementations."""
