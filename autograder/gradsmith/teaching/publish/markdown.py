"""Students' and markers' Markdown: its pictures, and showing it so that nothing runs or loads."""

import base64
import re
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from markupsafe import Markup

_BITMAPS = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}
_REFERENCE = re.compile(
    r"""!\[[^\]\n]{0,200}\]\( *<?((?:[^()<>"\n]|\([^()\n]{0,20}\))+?)>?(?: +"[^"\n]{0,200}")? *\)"""
    r"""|<img\s[^<>]{0,200}?\bsrc=["']([^"'<>]+)["'][^<>]{0,200}>"""
)
_PICTURE = r"!\[A picture\]\(data:image/(?:png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+\)"
#: The character after which a tag, a link or one of MathJax's ways to make a link is broken.
_LIVE = re.compile(
    rf"({_PICTURE})|<(?=\S)|\](?=[(:])|:(?=//)|&(?=#|bsol)|h(?=ref)|(?i:u(?=rl\())"
    r"|\\(?=style|require|mmlToken|unicode|bbox|class|cssId)"
)
ZERO_WIDTH_SPACE = "\u200b"
_MAX_FORMULA = 5000
_MATHML = """math semantics mrow mi mn mo ms mtext mspace msub msup msubsup mfrac msqrt mroot mstyle
    mover munder munderover mtable mtr mtd mpadded mphantom menclose"""
_MATHML_ATTRIBUTES = """display displaystyle mathvariant stretchy fence form accent accentunder
    linethickness columnalign columnspacing rowspacing lspace rspace width minsize maxsize
    movablelimits scriptlevel notation"""


def with_pictures(
    text: str, attachments: Any, files: Mapping[Path, bytes]
) -> tuple[str, list[str]]:
    """`text` with its pasted and handed-in pictures inside it, and the names of those it lacks."""
    missing, seen = [], set()

    def content(address: str) -> bytes:
        scheme, _, rest = address.partition(":")
        if scheme == "data":
            return base64.b64decode(rest.partition(",")[2])
        if scheme == "attachment":
            bundle = attachments.get(rest) or attachments[unquote(rest)]
            return base64.b64decode("".join(next(v for k, v in bundle.items() if "svg" not in k)))
        return files[Path(unquote(address))]

    def embedded(reference: re.Match[str]) -> str:
        address = reference[1] or reference[2]
        if address in seen or "//" in address[:8]:
            return reference[0]  # Once is enough, and one from another host stays text.
        seen.add(address)
        try:
            data = content(address)
            kind = next(kind for start, kind in _BITMAPS.items() if data.startswith(start))
        except (LookupError, ValueError, TypeError, AttributeError, StopIteration):
            missing.append(address[:60].removeprefix("attachment:"))
            return reference[0]
        return f"![A picture](data:image/{kind};base64,{base64.b64encode(data).decode()})"

    return _REFERENCE.sub(embedded, text), missing


def made_inert(text: str) -> str:
    """Formgrader renders Markdown unfiltered. A zero-width space keeps a tag or a link as text."""
    return _LIVE.sub(lambda found: found[1] or found[0] + ZERO_WIDTH_SPACE, text)


def as_html(text: str, *, links: bool = False) -> Markup:
    """With maths as MathML, which needs no script. HTML in `text` is shown as text."""
    # nbconvert's parser finds maths as Jupyter and Formgrader do. These take a while to import.
    import nh3
    from latex2mathml.converter import convert
    from mistune import HTMLRenderer
    from nbconvert.filters.markdown_mistune import MarkdownWithMath

    def maths(latex: str, display: str) -> str:
        try:
            if len(latex) <= _MAX_FORMULA:
                aligned = re.sub(
                    r"(\\(?:begin|end))\{(?:aligned|eqnarray\*?)\}", r"\1{align*}", latex
                )
                return str(convert(aligned, display=display))
        except Exception:
            pass  # latex2mathml has many errors, and no base class for them.
        return f"<code>{escape(latex)}</code>"

    class Renderer(HTMLRenderer):
        def inline_math(self, body: str) -> str:
            return maths(body, "inline")

        def block_math(self, body: str) -> str:
            return maths(body, "block")

        def latex_environment(self, name: str, body: str) -> str:
            whole = rf"\begin{{{name}}}{body}\end{{{name}}}"
            return maths(body if name.rstrip("*") == "equation" else whole, "block")

        def link(self, text: str, url: str, title: str | None = None) -> str:
            if links:
                return super().link(text, url, title)
            return text if text == escape(url) else f"{text} ({escape(url)})"

        def image(self, text: str, url: str, title: str | None = None) -> str:
            if re.fullmatch(_PICTURE, f"![A picture]({url})"):
                return f'<img src="{url}" alt="A picture">'
            return f"[picture: {escape(url[:200])}]"

        def heading(self, text: str, level: int, **_: Any) -> str:
            return f"<p><strong>{text}</strong></p>\n"  # The page's headings are ours.

    text = text.replace(ZERO_WIDTH_SPACE, "")
    try:
        html = MarkdownWithMath(renderer=Renderer(escape=True)).render(text)
    except RecursionError:
        html = f"<pre>{escape(text)}</pre>"
    mathml = dict.fromkeys(_MATHML.split(), set(_MATHML_ATTRIBUTES.split()))
    plain = "p br hr strong em del code pre blockquote ul ol li dl dt dd table thead tbody tr th td"
    allowed = mathml | {"img": {"src", "alt"}, "ol": {"start"}} | ({"a": {"href"}} if links else {})
    clean = nh3.clean(
        html,
        tags={*allowed, *plain.split()},
        attributes=allowed,
        url_schemes={"data", "http", "https", "mailto"},
        attribute_filter=lambda _, name, value: (
            None if name == "src" and not value.startswith("data:image/") else value
        ),
    )
    return Markup(clean)
