"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """Replace the characters that would steer a terminal by spaces."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)
