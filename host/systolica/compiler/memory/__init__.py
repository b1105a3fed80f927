"""Where tensors and constants lie."""
