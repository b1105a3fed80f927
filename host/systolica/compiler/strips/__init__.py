"""Running neighbouring kernels strip by strip, so that the tensors between them stay on chip."""
