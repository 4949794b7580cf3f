"""From handed-in files to a `GradedSubmission`. Nothing here touches the gradebook.

`execute` leads: `read` chooses the notebooks, `match_answers` finds the student's work in them, and
`plan` puts that into the master. The sandbox runs it, `retries` gives each failed exercise a second
try, and `score` judges what came back.
"""
