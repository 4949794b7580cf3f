"""Studying alone: a learner's copy of the lessons, and how far they have got."""
