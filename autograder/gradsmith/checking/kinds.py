"""The names of findings. Lessons store them in `require=`, so a name never changes meaning."""

#: Found by experiment. `require=` chooses which of these fail and which are advice.
MISTAKES = frozenset(
    {
        "assumes-contiguous",
        "dropped-output-gradient",
        "exception",
        "hard-coded-dtype",
        "ignores-grad-output",
        "miscounted-ties",
        "missing-conjugate",
        "missing-gradient",
        "missing-transpose",
        "mutates-buffer",
        "mutates-grad-output",
        "mutates-input",
        "non-finite-gradient",
        "non-finite-output",
        "nonlinear-in-grad-output",
        "overwritten-duplicates",
        "rng-not-replayed",
        "shared-state",
        "single-use-backward",
        "swapped-gradients",
        "tensor-on-ctx",
        "unhandled-none-grad",
        "wrong-factor",
        "wrong-formula",
        "wrong-forward",
        "wrong-gradient-count",
        "wrong-reduction",
        "wrong-sign",
    }
)

#: The caller asked for these by name, or no answer was given, so they always fail.
BROKEN_PROMISES = frozenset(
    {
        "broken-compile",
        "broken-double-backward",
        "broken-func-grad",
        "crash",
        "no-function",
        "not-attempted",
        "saves-too-much",
        "uses-autograd",
        "wrong-behaviour",
        "wrong-jvp",
        "wrong-vmap",
    }
)

#: The example never claimed these conditions, so they fail only where `vary=` names them.
CONDITIONS = {
    "autocast": "broken-autocast",
    "empty": "broken-empty-batch",
    "infinite": "broken-masked-input",
    "inplace": "broken-inplace-step",
}

KINDS = MISTAKES | BROKEN_PROMISES | frozenset(CONDITIONS.values())
