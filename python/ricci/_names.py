import re
import unicodedata

from ricci import _habits


def spelling(name: str, text: str) -> str:
    """The word of `text` that Python would normalise to the keyword `name`; else `name` itself."""
    words: list[str] = re.findall(r"[^\W\d]\w*", text)
    if name in words:
        return name
    for word in words:
        if unicodedata.normalize("NFKC", word) == name:
            return word
    _habits.require_no_option(name)
    return name
