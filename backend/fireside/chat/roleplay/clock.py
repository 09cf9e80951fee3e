"""Dates and durations, as macros write them."""

import re
from datetime import datetime, timedelta, timezone

FORMATS = {"time": "LT", "date": "LL", "weekday": "dddd", "isotime": "HH:mm", "isodate": "YYYY-MM-DD"}

_LONG_FORMATS = {"LTS": "h:mm:ss A", "LT": "h:mm A", "LL": "MMMM D, YYYY", "L": "MM/DD/YYYY"}
_LONG_FORMATS |= {"LLL": "LL LT", "LLLL": "dddd, LL LT"}
_STRFTIME = {"YYYY": "%Y", "YY": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "DD": "%d", "dddd": "%A", "ddd": "%a"}
_STRFTIME |= {"HH": "%H", "hh": "%I", "mm": "%M", "ss": "%S"}
_TOKEN = re.compile(r"\[([^\[\]]*)\]|LTS?|L{1,4}|YYYY|YY|M{1,4}|Do|DD?|dddd?|HH?|hh?|mm?|ss?|[Aa]")
_OFFSET = re.compile(r"_?utc([+-](?:1[0-4]|0?\d))", re.IGNORECASE)
_UNITS = {"year": 365 * 86_400, "month": 30 * 86_400, "day": 86_400, "hour": 3600, "minute": 60}


def formatted(moment: datetime, pattern: str) -> str:
    """`pattern` is in the notation of Moment.js, with literal text in square brackets."""

    def written(found: re.Match[str]) -> str:
        token = found[0]
        if found[1] is not None:
            return found[1]
        if token in _LONG_FORMATS:
            return formatted(moment, _LONG_FORMATS[token])
        if token == "Do":
            return (
                f"{moment.day}{'th' if 3 < moment.day < 21 else {1: 'st', 2: 'nd', 3: 'rd'}.get(moment.day % 10, 'th')}"
            )
        if token in "Aa":
            return ("AM", "PM", "am", "pm")[(moment.hour >= 12) + 2 * (token == "a")]
        return (
            moment.strftime(_STRFTIME[token]) if token in _STRFTIME else str(int(moment.strftime(_STRFTIME[token * 2])))
        )

    return _TOKEN.sub(written, pattern)


def time_at(seconds: float, zone: str) -> str | None:
    """The time of day in a zone such as `UTC+2`."""
    offset = _OFFSET.fullmatch(zone.strip())
    return offset and formatted(datetime.fromtimestamp(seconds, timezone(timedelta(hours=int(offset[1])))), "LT")


def duration(seconds: float) -> str:
    for unit, length in _UNITS.items():
        if abs(seconds) >= length:
            count = round(abs(seconds) / length)
            return f"{count} {unit}s" if count > 1 else f"{'an' if unit == 'hour' else 'a'} {unit}"
    return "a few seconds"


def difference(left: str, right: str) -> str | None:
    """How far the first ISO date lies from the second."""
    try:
        seconds = (datetime.fromisoformat(left.strip()) - datetime.fromisoformat(right.strip())).total_seconds()
    except (ValueError, TypeError):
        return None
    return f"in {duration(seconds)}" if seconds > 0 else f"{duration(seconds)} ago"
