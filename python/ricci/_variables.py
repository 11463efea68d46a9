"""What the user's code calls an object, for error messages."""

import sys

from ricci import _captured


def name_in_caller(target: object) -> str:
    """The variable of the calling Python function that holds `target` or its proxy, or an empty string."""
    frame = sys._getframe(1)
    while frame.f_globals is vars(_captured) and frame.f_back is not None:
        frame = frame.f_back
    variables = frame.f_locals.items(), ((name, frame.f_globals.get(name)) for name in frame.f_code.co_names)
    return next((name for some in variables for name, value in some if _captured.unwrap(value) is target), "")
