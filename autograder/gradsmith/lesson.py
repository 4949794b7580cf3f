"""Helpers for lesson notebooks. Public, because saved notebooks call them."""

from gradsmith.notebook.guards import your_code
from gradsmith.notebook.plots import plot

__all__ = ["plot", "your_code"]
