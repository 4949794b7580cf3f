"""Read the times that people and learning platforms write."""

import re
import warnings
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser

_ZONE_NAME = re.compile(r"[\s\[]([A-Za-z_]+(?:/[A-Za-z0-9_+-]+)+)\]?$")
#: dateutil reads "UTC+2" as two hours *behind* UTC, as POSIX does and people do not.
_NAMED_OFFSET = re.compile(r"\b(?:UTC|GMT)\s*(?=[+-]\d)", re.IGNORECASE)
#: Abbreviations that mean one thing. CST, IST and BST, for instance, do not.
_HOURS_EAST = {
    "PST": -8,
    "PDT": -7,
    "MST": -7,
    "MDT": -6,
    "EST": -5,
    "EDT": -4,
    "CET": 1,
    "CEST": 2,
}
_HOURS_EAST |= {"EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11}


class _AmbiguousZoneError(Exception):
    pass


def zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone. One is Europe/Berlin") from None


def parse(text: str) -> datetime:
    """The time in `text`, with a zone if it names one. A date alone means the end of that day.

    Raises ValueError, with the reason, if the time is incomplete or could be read in two ways.
    """
    text, named = _NAMED_OFFSET.sub(" ", " ".join(text.split())), None
    if found := _ZONE_NAME.search(text):
        text, named = text[: found.start()], zone(found[1])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            early, late = (
                parser.parse(text, default=default, tzinfos=_known_zone)
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 2, 23, 59, 59))
            )
            other = parser.parse(text, default=early, dayfirst=True, tzinfos=_known_zone)
    except (ValueError, OverflowError, Warning, _AmbiguousZoneError) as error:
        is_zone = isinstance(error, _AmbiguousZoneError)
        reason = str(error) if is_zone else f"{text[:60]!r} is not a time"
        raise ValueError(f"{reason}. Write it as 2027-01-15 23:59 Europe/Berlin") from None
    if early.date() != late.date():
        raise ValueError(f"{text!r} lacks a day, month or year. Write it as 2027-01-15 23:59")
    if other.date() != early.date() and not re.match(r"\d{4}", text):
        raise ValueError(f"{text!r} could have the day or the month first. Write it as 2027-01-15")
    when: datetime = early if early.hour == late.hour else late
    return when.replace(tzinfo=named) if named and when.tzinfo is None else when


def _known_zone(name: str | None, offset: int | None) -> int | None:
    if name in _HOURS_EAST and offset is None:
        return 3600 * _HOURS_EAST[name]
    if name and offset is None:
        raise _AmbiguousZoneError(f"{name} could be more than one time zone")
    return offset


def in_utc(when: datetime) -> datetime:
    """Without a zone, as nbgrader stores times. One that has no zone is in UTC already."""
    return when.astimezone(UTC).replace(tzinfo=None) if when.tzinfo else when


def stamp(when: datetime) -> str:
    """As nbgrader's exchange writes `timestamp.txt`."""
    return f"{in_utc(when):%Y-%m-%d %H:%M:%S.%f} UTC"
