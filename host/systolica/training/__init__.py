"""Training on a slice."""
