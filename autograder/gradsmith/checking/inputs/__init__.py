"""The example, and the other inputs that are made from it."""
