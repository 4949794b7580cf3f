"""From masters in `source/` to released notebooks and solutions, and the gate that checks them."""
