"""Run a notebook's cells in a confined process of their own, and get plain data back.

On the grader's side, `runner` drives jobs, `processes` starts them, `watch` holds them to their
`limits`, and `surroundings` decides what they see. On the other side, `worker` forks them, and
`job` applies the `confinement` and runs the cells in a `shell` that undoes `tampering`.
"""
