"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """The text without the characters that would steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)
