"""The files that learning platforms and spreadsheets write, one module a format."""
