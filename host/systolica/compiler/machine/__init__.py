"""The passes over instructions: their order, the waits between engines, and loops."""
