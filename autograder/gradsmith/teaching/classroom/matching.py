"""Decide whose each file of a download is."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from gradsmith.teaching.classroom.roster import Roster, Student, as_id
from gradsmith.teaching.lms import canvas, folders, moodle
from gradsmith.teaching.lms.archives import Member, Origin
from gradsmith.teaching.lms.class_lists import squashed

Files = list[tuple[Origin, Member]]


@dataclass
class Matches:
    files: dict[str, Files] = field(default_factory=dict)
    #: Each file that was left out, and why.
    unplaced: list[tuple[str, str]] = field(default_factory=list)
    #: The students who were matched by name, for want of an id.
    by_name: list[str] = field(default_factory=list)


def match(
    members: Sequence[Member], roster: Roster, lesson: str, lessons: Sequence[str]
) -> Matches:
    """Adds to `roster`, in memory, the students and ids that it learns."""
    matches = Matches()
    senders: dict[tuple[str, str], Files] = defaultdict(list)
    origins = [_on_a_platform(member, roster) for member in members]
    if not _is_a_download(origins, members):
        depth = folders.wrapping(
            [m.path for m in members], lesson, lambda n: bool(_named(roster, n))
        )
        origins = [folders.origin(member.path, lesson, depth) for member in members]
    for origin, member in zip(origins, members, strict=True):
        if origin is None:
            matches.unplaced.append((str(member.path), "its name does not say whose it is"))
        elif origin.platform == "folder" and origin.file.partition("/")[0] in {*lessons} - {lesson}:
            matches.unplaced.append((str(member.path), "it is for another lesson"))
        else:
            senders[origin.platform, origin.key].append((origin, member))

    # Ids first, so that a namesake whom they settle is not also a candidate by name.
    by_id = {key: _by_id(roster, files[0][0]) for key, files in senders.items()}
    taken = {student.id for found in by_id.values() for student in found}
    claims: dict[str, list[Files]] = defaultdict(list)
    for key, files in senders.items():
        origin = files[0][0]
        found = by_id[key] or [s for s in _by_name(roster, origin) if s.id not in taken]
        is_anonymous = origin.key.startswith("anon_")
        namesakes = (
            sum(f[0][0].name == origin.name for f in senders.values()) if not by_id[key] else 0
        )
        if (not found and (is_anonymous or not roster.is_closed)) or (
            namesakes > 1 and not roster.is_closed
        ):
            found = [_newcomer(roster, origin)]
            taken.add(found[0].id)
        elif len(found) == 1 and not by_id[key]:
            matches.by_name.append(found[0].id)
        if len(found) == 1:
            claims[found[0].id].append(files)
        else:
            matches.unplaced += [(str(member.path), _why(origin, found)) for _, member in files]
    for name, rivals in claims.items():
        if len(rivals) == 1:
            matches.files[name] = rivals[0]
            _learn(roster, roster.students[name], rivals[0][0][0])
        else:
            reason = f"it is one of {len(rivals)} submissions that could be {name}'s"
            matches.unplaced += [(str(m.path), reason) for files in rivals for _, m in files]
            matches.by_name = [other for other in matches.by_name if other != name]
    return matches


def _on_a_platform(member: Member, roster: Roster) -> Origin | None:
    found = list(moodle.origins(member.path)) or list(canvas.origins(member.path))
    for origin in found[1:]:
        known = roster.having("canvas", origin.key)
        if known and known[0] in roster.having("name", origin.name):
            return origin
    return next(iter(found), None)


def _is_a_download(origins: Sequence[Origin | None], members: Sequence[Member]) -> bool:
    """`ana_2026_12_hw.ipynb` looks like Canvas's, until `ben_2026_12_hw.ipynb` has the same id."""
    found = [origin for origin in origins if origin is not None]
    if any(origin.platform == "moodle" for origin in found):
        return True
    folders_used = {m.path.parent for o, m in zip(origins, members, strict=True) if o}
    one_name_each = len({o.key for o in found}) == len({(o.key, o.name) for o in found})
    return len(folders_used) == 1 and one_name_each and 2 * len(found) >= len(members)


def _named(roster: Roster, text: str) -> list[Student]:
    return roster.having("id", text) or roster.having("name", text)


def _by_id(roster: Roster, origin: Origin) -> list[Student]:
    if origin.platform == "folder":
        return roster.having("id", origin.key)
    found = roster.having(origin.platform, origin.key)
    if not found and origin.platform == "canvas":  # A plain list may have had Canvas's ids.
        fitting = roster.having("name", origin.name)
        same = roster.having("id", origin.key)
        return [s for s in same if not s.canvas and (s in fitting or not s.name)]
    return found


def _by_name(roster: Roster, origin: Origin) -> list[Student]:
    found = roster.having("name", origin.name)
    return [student for student in found if not (origin.platform == "canvas" and student.canvas)]


def _why(origin: Origin, candidates: list[Student]) -> str:
    fix = "this assignment's worksheet" if origin.platform == "moodle" else "a current class list"
    if candidates:
        could = " or ".join(student.id for student in candidates)
        return f"it could be {could}; give `gradsmith roster` {fix}"
    return f"nobody in the class is {origin.name or origin.key}; give `gradsmith roster` {fix}"


def _newcomer(roster: Roster, origin: Origin) -> Student:
    on_platform = origin.platform != "folder" and origin.name
    name = as_id(f"{squashed(origin.name)}_{origin.key}" if on_platform else origin.key)
    first, _, last = origin.name.rpartition(" ") if on_platform else ("", "", "")
    return roster.students.get(name) or roster.add(Student(name, first, last))


def _learn(roster: Roster, student: Student, origin: Origin) -> None:
    if origin.platform == "canvas":
        student.canvas = origin.key
    elif origin.platform == "moodle":
        student.participants.setdefault(origin.key, "")
    roster.add(student)
