"""Programs and their files, meshes, and the tensors and results of a run."""
