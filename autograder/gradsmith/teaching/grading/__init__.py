"""Submitted file -> read leniently -> rebuild on the master -> run confined -> gradebook.

`grade` is the loop. `submissions` reads, `rebuild` and `script` decide what to run, `marking` runs
it (here, or through `cluster`), `verdicts` judges what came back, and `records` and `results`
store it.
"""
