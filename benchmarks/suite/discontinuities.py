"""The cost of a switch, an event, a row of a measured input and a delay interval, and of ten times as many."""

from suite import scaling
from suite.tables import duration, figure, table

# As in `scaling`.
CASES = {
    "rows of a measured input": ("heated_house", 8760),
    "timed events": ("doses", 200),
    "switches on time alone": ("square_wave", 200),
    "switches on the state": ("relay", 200),
    "events on the state": ("bounces", 200),
    "pieces of a `Piecewise`": ("pieces", 20),
    "steps in a sum": ("steps", 30),
    "delay intervals": ("mackey_glass", 500),
    "events beside a delay": ("doses_with_delay", 100),
}


def measure(settings):
    return scaling.measure(settings, CASES)


def render(rows):
    cells = []
    for row in rows:
        seconds, megabytes, statuses = zip(*row["runs"], strict=True)
        sizes = row["size"], scaling.FACTOR * row["size"]
        cells.append(
            (
                f"{row['name']}, {sizes[0]:,} to {sizes[1]:,}",
                " to ".join(map(duration, seconds)),
                " to ".join(duration(taken / size) for taken, size in zip(seconds, sizes, strict=True)),
                " to ".join(map(figure, megabytes)) + " MB",
                ", then ".join(dict.fromkeys(statuses)),
            )
        )
    return table(("ten times the", "time", "for each", "peak memory", "verdict"), cells)
