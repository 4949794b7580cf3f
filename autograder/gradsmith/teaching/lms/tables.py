"""CSV and xlsx files as people save them, and changing some cells while leaving the rest alone."""

import codecs
import csv
import io
import json
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from gradsmith.errors import CommandError

#: A row and a column, from 0.
Place = tuple[int, int]

_SEPARATORS = ",;\t|"
_MAX_BYTES = 200_000_000
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff\x1a]")
_KEPT_AS_TEXT = re.compile(r"""^(?:="(.*)"|'(\d+))$""")
_BOMS = {"utf-32-le": codecs.BOM_UTF32_LE, "utf-16-le": codecs.BOM_UTF16_LE}
_BOMS |= {"utf-32-be": codecs.BOM_UTF32_BE, "utf-16-be": codecs.BOM_UTF16_BE}


@dataclass(frozen=True)
class Table:
    """One way to read a file: a separator, or a sheet."""

    name: str
    #: Each cell's text, tidied.
    rows: list[list[str]]
    #: The whole file again, with these numbers put in.
    filled: Callable[[Mapping[Place, float]], bytes]
    is_xlsx: bool = False
    #: What had to be assumed in order to read it.
    note: str = ""

    def cell(self, row: int, column: int | None) -> str:
        cells = self.rows[row]
        return cells[column] if column is not None and column < len(cells) else ""


def readings(path: Path, encoding: str | None = None) -> list[Table]:
    if path.is_dir() or path.stat().st_size > _MAX_BYTES:
        raise CommandError(f"{path.name} is not a CSV or xlsx file of a class.")
    raw = path.read_bytes()
    if raw.startswith(b"PK\x03\x04"):
        return list(_sheets(path.name, raw))
    if raw.startswith((b"\xd0\xcf\x11\xe0", b"%PDF")):
        raise CommandError(
            f"{path.name} is in a format that is not read here. Save it as xlsx or CSV."
        )
    text, encoding, note = _decoded(path.name, raw, encoding)
    if not tidy(text):
        raise CommandError(f"{path.name} is empty.")
    used = [separator for separator in _SEPARATORS if separator in text] or [","]
    return [_split(path.name, text, separator, encoding, note) for separator in used]


def tidy(text: str) -> str:
    text = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())
    found = _KEPT_AS_TEXT.match(text)
    return (found[1] or found[2] or "") if found else text


def _decoded(name: str, raw: bytes, encoding: str | None) -> tuple[str, str, str]:
    """A byte-order mark stays in the text, so that encoding it again gives the same bytes."""
    marked = next((codec for codec, mark in _BOMS.items() if raw.startswith(mark)), None)
    codec = marked or encoding or json.detect_encoding(raw).removesuffix("-sig")
    try:
        return raw.decode(codec), codec, ""
    except LookupError:
        raise CommandError(
            f"{encoding!r} is not an encoding. Some are cp1250, cp1251, gbk."
        ) from None
    except UnicodeError:
        if codec != "utf-8" or encoding:
            raise CommandError(f"{name} is not in the encoding {codec}, or is damaged.") from None
    text = raw.decode("cp1252", errors="replace")
    for number, line in enumerate(text.splitlines(), 1):
        if word := next((word for word in re.split(r"[\s,;|]", line) if _is_garbled(word)), None):
            raise CommandError(
                f"{name} is not in UTF-8, and as Western Windows text its line {number} has "
                f"{word[:30]!r}. Save it as CSV UTF-8, or name its encoding with --encoding."
            )
    note = f"{name} was read as Western Windows text. If names look wrong, use --encoding."
    return text, "cp1252", note


def _is_garbled(word: str) -> bool:
    if "\ufffd" in word or re.search(r"[^\x00-\x7f]{4}|[ÃÂ][\x80-\xbf]", word):
        return True
    return any(
        not b.isascii() and a.islower() and not b.islower() and b not in "’´·–—”»…®™°º"
        for a, b in zip(word, word[1:], strict=False)
    )


def _split(name: str, text: str, separator: str, encoding: str, note: str) -> Table:
    """The `csv` module cannot say where in the text a cell lies, which filling one in needs."""
    s = re.escape(separator)
    field = re.compile(rf'([\ufeff ]*"((?:[^"]|"")*)" *|[^{s}\r\n]*)({s}|\r*\n|\r|\Z)')
    rows: list[list[str]] = [[]]
    spans: list[list[tuple[int, int]]] = [[]]
    for found in field.finditer(text):
        rows[-1].append(tidy(found[1] if found[2] is None else found[2].replace('""', '"')))
        spans[-1].append(found.span(1))
        if not found[3]:
            break
        if found[3] != separator:
            rows.append([])
            spans.append([])
    cells = [cell for row in rows for cell in row]
    comma = any(re.fullmatch(r"\d+,\d\d?", cell) for cell in cells)
    if not comma and separator == ";":
        comma = not any(re.fullmatch(r"\d+\.\d\d?", cell) for cell in cells)

    def filled(numbers: Mapping[Place, float]) -> bytes:
        parts, done = [], 0
        for (row, column), number in sorted(numbers.items()):
            figure = f"{number:.2f}".rstrip("0").rstrip(".").replace(".", "," if comma else ".")
            figure = f'"{figure}"' if separator in figure else figure
            missing = max(0, column + 1 - len(spans[row]))
            start, end = (spans[row][-1][1],) * 2 if missing else spans[row][column]
            parts += [text[done:start], separator * missing, figure]
            done = end
        return "".join([*parts, text[done:]]).encode(encoding)

    return Table(name, rows, filled, note=note)


def _workbook(name: str, raw: bytes, **options: bool) -> Any:
    import openpyxl

    try:
        if sum(i.file_size for i in zipfile.ZipFile(io.BytesIO(raw)).infolist()) > _MAX_BYTES:
            raise ValueError
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return openpyxl.load_workbook(io.BytesIO(raw), **options)
    except Exception:
        raise CommandError(
            f"{name} is no readable xlsx file. Save it again as xlsx or CSV."
        ) from None


def _sheets(name: str, raw: bytes) -> Iterator[Table]:
    for sheet in _workbook(name, raw, data_only=True).worksheets:

        def filled(numbers: Mapping[Place, float], title: str = sheet.title) -> bytes:
            book = _workbook(name, raw, rich_text=True)
            for (row, column), number in numbers.items():
                book[title].cell(row + 1, column + 1).value = round(number, 2)
            book.save(saved := io.BytesIO())
            return saved.getvalue()

        if sheet.sheet_state == "visible":
            rows = [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
            yield Table(f"{name}, sheet {sheet.title}", rows, filled, is_xlsx=True)


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if type(value) is int and re.fullmatch("0+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "" if value is None else tidy(str(value))


def written(rows: Sequence[Sequence[str | float | None]], *, xlsx: bool) -> bytes:
    """A new table, in which no text can become a formula."""
    if xlsx:
        import openpyxl

        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([inert(value) for value in row])
        book.save(saved := io.BytesIO())
        return saved.getvalue()
    text = io.StringIO()
    figures = ([f"{v:g}" if isinstance(v, float) else inert(v) for v in row] for row in rows)
    csv.writer(text).writerows(figures)
    return text.getvalue().encode("utf-8-sig", errors="replace")  # Excel needs the mark.


def inert(value: str | float | None) -> str | float | None:
    if not isinstance(value, str):
        return value
    value = re.sub(r"[\x00-\x1f\ud800-\udfff]", " ", value)
    # Also after a semicolon, where a spreadsheet in another locale starts a new cell.
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", value)
