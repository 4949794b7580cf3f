"""Commands for someone who writes, releases and grades the course."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from gradsmith.teaching.course.folder import Course

Assignment = Annotated[str, typer.Argument(help="A lesson's folder name, or its number.")]
Lessons = Annotated[list[str] | None, typer.Argument(help="Folder names or numbers. Default: all.")]


def here() -> "Course":
    from gradsmith.teaching.course.folder import Course

    return Course.open(Path.cwd())


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    lessons: Annotated[
        str, typer.Option(metavar="1,2,5", help="Only these lessons. Default: all.")
    ] = "",
) -> None:
    """Make an nbgrader course in DIR, with the lessons ready to release."""
    from gradsmith.teaching.authoring.new_course import create

    course = create(folder.expanduser(), lessons.replace(",", " ").split())
    print(f"Made a course in {course.root}, with: {', '.join(course.lessons())}.")
    print("Give students notebooks/LESSON/. Then, in the course folder, run gradsmith")
    print("roster, import, grade, feedback and export. Each has --help.")


def add(
    lesson: Annotated[str, typer.Argument(help="A stock lesson's number, or a name of your own.")],
    exercise: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Add this exercise to a lesson that you have."),
    ] = None,
) -> None:
    """Add a stock lesson to the course, or start a lesson or an exercise from a template."""
    from gradsmith.teaching.authoring import adding

    course = here()
    if exercise is None:
        path, is_stock = adding.add_lesson(course, lesson)
    else:
        path, is_stock = adding.add_exercise(course, course.lessons([lesson])[0], exercise), False
    if is_stock:
        print(f"Added {path.stem}. Give students {course.relative(course.released / path.stem)}/.")
    else:
        print(f"Wrote the template into {course.relative(path)}. Open it afresh in JupyterLab,")
        print(f"make it yours, then run `gradsmith build {path.stem}`, and `verify` too.")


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
    from gradsmith.sandbox.processes import Runner
    from gradsmith.teaching.authoring import verify
    from gradsmith.teaching.course import assignment

    course = here()
    names = course.lessons(lessons or ())
    problems = [] if lessons else list(verify.orphans(course))
    for problem in problems:
        print(problem)
    with Runner() as runner:
        for name in names:
            loaded = assignment.load(course, name)
            found = verify.verify(course, loaded, runner)
            others = sum(cell.role != "starter" for m in loaded.masters for cell in m.author_cells)
            print(
                f"{name}: {'FAILED' if found else f'ok, with {others} other answers'}", flush=True
            )
            for problem in found:
                print(f"  - {problem}", flush=True)
            problems += found
    if problems:
        raise typer.Exit(1)
