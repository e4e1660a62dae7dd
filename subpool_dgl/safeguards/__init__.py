"""Checks that keep drift, label leakage and selection bias from misleading a model."""
