"""A course folder: its settings, and its assignments as they are read from the masters."""
