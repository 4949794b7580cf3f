"""Helpers for lesson notebooks. Public, because saved notebooks call them."""

from gradsmith.checking.execution.saved_memory import saved_bytes
from gradsmith.notebook.cpp_magic import operator
from gradsmith.notebook.graph.stepper import step_backward
from gradsmith.notebook.guards import behaviour, your_code
from gradsmith.notebook.plots import plot
from gradsmith.notebook.sliders import slider

__all__ = ["behaviour", "operator", "plot", "saved_bytes", "slider", "step_backward", "your_code"]
