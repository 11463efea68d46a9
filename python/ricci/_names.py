import re
import unicodedata


def spelling(name: str, text: str) -> str:
    """The word of `text` that Python would normalise to the keyword `name`; else `name` itself."""
    words: list[str] = re.findall(r"[^\W\d]\w*", text)
    if name in words:
        return name
    return next((word for word in words if unicodedata.normalize("NFKC", word) == name), name)
