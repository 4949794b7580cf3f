"""When two numbers are the same, and what finite differences can prove."""
