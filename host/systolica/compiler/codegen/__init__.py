"""From kernels to instructions, in the order of a sequential program."""
