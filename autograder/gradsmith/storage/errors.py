"""The error that commands report as a plain sentence."""


class Refusal(Exception):  # noqa: N818
    """The request cannot be carried out. The message names the problem and the fix."""
