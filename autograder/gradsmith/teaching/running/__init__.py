"""Run a notebook's cells in a process of their own, and get plain data back."""
