"""What is stored about graded work: our record of each submission, and nbgrader's gradebook."""
