"""Names as users type them, in flags and in tables."""

import re


def fold(name: str) -> str:
    """Reduces a name to what matters when matching: not case, spaces or underscores."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def words(name: str) -> set[str]:
    """The words of a name such as "head_yaw", "userID" or "Skin tone", in lower case."""
    return set(re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def listed(text: str) -> list[str]:
    """Splits a comma-separated list, and drops its empty items."""
    return [part.strip() for part in text.split(",") if part.strip()]
