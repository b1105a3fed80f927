"""The kernel IR, and the passes that choose and rewrite kernels."""
