"""The files that users give and get: inputs, pictures and outputs."""
