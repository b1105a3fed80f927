"""Why no test can, or need, catch some mutants."""

REASONS = {}
