"""What a learner sees: reports, graphs, pictures, and their own copy of the lessons."""
