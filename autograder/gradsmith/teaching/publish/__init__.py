"""What students and instructors are given: graded notebooks, feedback, the report and exports."""
