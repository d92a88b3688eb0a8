"""What the words of a header say of a column that names nothing in the problem."""

import re

_TIME_WORDS = {
    *("time", "times", "elapsed", "date", "age", "duration"),
    *("ns", "us", "ms", "sec", "secs", "second", "seconds", "minute", "minutes", "hr", "hrs", "hour", "hours"),
    *("day", "days", "week", "weeks", "month", "months", "yr", "year", "years"),
}
# These count only as the whole header or as its unit: `min` also stands in `y_min`, and `s` in `speed (m/s)`.
_TIME_UNITS = {"s", "min", "mins", "h", "d"}
_LABEL_WORDS = {
    *("no", "nr", "num", "number", "id", "idx", "index", "row", "line", "record", "entry", "point", "item", "unnamed"),
    *("obs", "observation", "sample", "subject", "patient", "run", "trial", "rep", "replicate", "batch", "group"),
}
_REMARK_WORDS = {"note", "notes", "comment", "comments", "remark", "remarks", "flag", "info", "extra", "spare"}
_TEMPERATURE = re.compile(r"temp(?![os])|°|℃|celsius|kelvin|fahrenheit|deg ?[cf]|^t\W+[cfk]\W*$|^t_[cfk]$")
UNIT = re.compile(r"[(\[]([^()\[\]]*)[)\]]$")


def _words(header: str) -> list[str]:
    """Split `SampleID`, `sample_id` and `Sample ID` alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header[:200])
    return re.findall(r"[^\W\d_]+", spaced.lower())


def suggests_time(header: str) -> bool:
    """Tell `day`, `Time_s`, `t_min` and `Zeit (h)` from `cases per day` and `rate (1/day)`."""
    unit = UNIT.search(header[:200])
    if unit and unit[1].strip().lower() in _TIME_WORDS | _TIME_UNITS:
        return True
    words = _words(UNIT.sub("", header[:200]))
    if not words or "per" in words:
        return False
    is_unit = words[-1] in _TIME_UNITS and words[:-1] in ([], ["t"])
    return is_unit or words[0] in _TIME_WORDS or words[-1] == "time"


def suggests_label(header: str) -> bool:
    """Tell whether the column is likely to number rows or subjects, as `No`, `#` and `Sample ID` do."""
    if suggests_time(header):
        return False
    return header.lower() in ("", "#", "i", "n") or not _LABEL_WORDS.isdisjoint(_words(header))


def suggests_temperature(header: str) -> bool:
    return not suggests_time(header) and bool(_TEMPERATURE.search(header[:200].lower()))


def suggests_remarks(header: str) -> bool:
    return not header or header.startswith("Unnamed") or not _REMARK_WORDS.isdisjoint(_words(header))
