"""The instructor's week around grading: roster, import, late work, feedback, export and report."""
