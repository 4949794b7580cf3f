"""The notebook that we may be running in. IPython is never imported on our account."""

import base64
import sys
from html import escape
from typing import Any


def shell() -> Any:
    """The IPython shell, if there is one and it can show HTML."""
    forking = sys.modules.get("gradsmith.forking")
    if forking and forking.Child.current:
        return None  # The notebook's sockets belong to the parent.
    ipython = sys.modules.get("IPython")
    found = ipython.get_ipython() if ipython else None
    return None if type(found).__name__ == "TerminalInteractiveShell" else found


def show(html: str, text: str, note: dict[str, Any] | None = None, widget: Any = None) -> None:
    """Display `html`, or print `text` outside a notebook.

    `note` is stored with the output for `verify` and grading to read. With a `widget`, `html` is
    the still picture that stands in for it wherever there is no kernel.
    """
    if shell() is None:
        print(text)
        return
    data = {**(widget._repr_mimebundle_() if widget else {}), "text/html": html, "text/plain": text}
    shell().display_pub.publish(data, {"gradsmith": note} if note else {})


def image(mime: str, data: bytes, alt: str, width: float, *, shrink: bool = True) -> str:
    """An `<img>`, which unlike inline SVG is also shown in a notebook that is not trusted."""
    source = f"data:{mime};base64,{base64.b64encode(data).decode()}"
    style = f"max-width:{'100%' if shrink else 'none'};border-radius:6px"
    return f'<img src="{source}" alt="{escape(alt)}" width="{width:.0f}" style="{style}">'
