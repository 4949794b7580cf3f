"""This repository is itself a course, so `gradsmith build` and `verify` run here."""

from gradsmith.teaching import configure

c = get_config()  # noqa: F821
configure(c, __file__)

c.CourseDirectory.course_id = "gradsmith"
