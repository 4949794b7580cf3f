"""Experiments. Each is named for the promise that it tests, and yields what it finds."""
