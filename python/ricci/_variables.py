"""What the user's code calls an object, for error messages."""

import sys


def name_in_caller(target: object) -> str:
    """The variable of the calling Python function that holds `target`, or an empty string."""
    frame = sys._getframe(1)
    for name, value in frame.f_locals.items():
        if value is target:
            return name
    return next((name for name in frame.f_code.co_names if frame.f_globals.get(name) is target), "")
