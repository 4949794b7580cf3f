"""Run the code under test, observe it, and leave the process as it was."""
