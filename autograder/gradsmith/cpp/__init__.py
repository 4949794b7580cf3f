"""Compile, cache and load C++ that registers torch operators. Knows nothing of IPython."""
