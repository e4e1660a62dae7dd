"""The fitted ensemble, its members, and the stacking that weights them."""
