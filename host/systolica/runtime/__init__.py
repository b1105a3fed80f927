"""What running needs without the compiler: programs and their files, meshes, tensors, results."""
