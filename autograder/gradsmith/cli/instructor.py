"""Commands for someone who writes, releases and grades the course."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from gradsmith.teaching.course import Course

Assignment = Annotated[str, typer.Argument(help="A lesson's folder name, or its number.")]
Lessons = Annotated[list[str] | None, typer.Argument(help="Folder names or numbers. Default: all.")]


def here() -> "Course":
    from gradsmith.teaching.course import Course

    return Course.open(Path.cwd())


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make an nbgrader course in DIR, with the lessons ready to release."""
    from gradsmith.teaching.new_course import create

    course = create(folder.expanduser())
    print(f"Made a course in {course.root}, with: {', '.join(course.lessons())}.")
    print("Give students notebooks/LESSON/, and put their work in submitted/STUDENT/LESSON/.")
    print("Then, in that folder: gradsmith grade LESSON")


def build(
    lessons: Lessons = None,
    rerun: Annotated[
        bool, typer.Option("--rerun", help="Run unchanged solutions again too.")
    ] = False,
) -> None:
    """Make notebooks/ and solutions/ from source/."""
    from gradsmith.teaching.authoring.build import build

    course = here()
    written = build(
        course, lessons or (), rerun=rerun, announce=lambda text: print(text, flush=True)
    )
    print(
        "\n".join(f"Wrote {course.relative(path)}" for path in written) or "Everything is current."
    )


def verify(lessons: Lessons = None) -> None:
    """Check that the lessons grade rightly, leak nothing, and are built."""
    from gradsmith.teaching.authoring import master, verify
    from gradsmith.teaching.running.runner import Runner

    course = here()
    names = course.lessons(lessons or ())
    problems = [] if lessons else list(verify.orphans(course))
    for problem in problems:
        print(problem)
    with Runner() as runner:
        for name in names:
            loaded = master.load(course, name)
            found = verify.verify(course, loaded, runner)
            others = sum(cell.role != "starter" for cell in loaded.author_cells)
            print(
                f"{name}: {'FAILED' if found else f'ok, with {others} other answers'}", flush=True
            )
            for problem in found:
                print(f"  - {problem}", flush=True)
            problems += found
    if problems:
        raise typer.Exit(1)


def feedback(assignment: Assignment) -> None:
    """Write each graded student's HTML page into feedback/."""
    from gradsmith.teaching.feedback import write_feedback

    course = here()
    lesson = course.lessons([assignment])[0]
    pages = write_feedback(course, lesson)
    print(f"Wrote {course.feedback.name}/STUDENT/{lesson}/{lesson}.html for {len(pages)} graded.")
