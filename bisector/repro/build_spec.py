"""The many ways in which people name one build."""

import datetime as dt
import re

from packaging.version import InvalidVersion, Version

from bisector.model.build import BuildSpec
from bisector.repro.scalars import VARIANT, bare
from bisector.repro.value import quoted

_FORMS = "Write a release (2.4.1), a date (2023-01-11), a nightly (2.0.0.dev20230111), 30d ago, or latest."
_MONTHS = "january february march april may june july august september october november december"
_DAYS_IN = {"d": 1, "day": 1, "w": 7, "wk": 7, "week": 7, "mo": 30, "month": 30, "y": 365, "year": 365}
_TIME = r"(?:[t ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:z|utc|[+-]\d\d:?\d\d)?)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATES = (
    rf"(?P<year>\d{{4}})[-/._ ](?P<month>\d\d?|[a-z]{{3,9}})[-/._ ](?P<day>\d\d?){_TIME}",
    r"(?:\.?dev)?(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    rf"(?:[a-z]{{3,9}},? )?(?P<month>[a-z]{{3,9}})\.?[- ]{_DAY},?[- ](?P<year>\d{{4}})",
    rf"(?:[a-z]{{3,9}},? )?{_DAY}\.?[- ](?:of )?(?P<month>[a-z]{{3,9}})[.,]?[- ](?P<year>\d{{4}})",
)


def parse_build_spec(text: str, today: dt.date | None = None) -> BuildSpec:
    """Read a release, a nightly, a date or `latest`. A ValueError says how to write it."""
    name = " ".join(bare(text).lower().split())
    name = re.sub(r"^(?:py)?torch ?(?:={1,3}|-|@)? ?", "", name)
    name = re.sub(r"-cp\d+-[\w.-]+\.whl$", "", name).replace("%2b", "+")
    name, _, local = name.partition("+")
    tag = re.match(rf"(?:{VARIANT})(?![a-z\d])", local)
    variant = tag[0] if tag else None
    try:
        if name == "latest":
            return BuildSpec(variant=variant)
        day = _relative_date(name, today or dt.datetime.now(dt.UTC).date()) or _calendar_date(name)
        return BuildSpec(date=day, variant=variant) if day else _version(name, variant)
    except ValueError as error:
        raise ValueError(f"{quoted(text)} {error}") from None


def _relative_date(name: str, today: dt.date) -> dt.date | None:
    if name in ("today", "yesterday"):
        return today - dt.timedelta(days=name == "yesterday")
    match = re.fullmatch(r"(\d{1,4}|a) ?([a-z]+?)s?[ .-]?ago", name)
    if not match or match[2] not in _DAYS_IN:
        return None
    days = int(match[1].replace("a", "1")) * _DAYS_IN[match[2]]
    if days >= today.toordinal():
        raise ValueError(f"is too long ago. {_FORMS}")
    return today - dt.timedelta(days=days)


def _calendar_date(name: str) -> dt.date | None:
    if match := re.fullmatch(rf"(\d\d?)[-/.](\d\d?)[-/.](\d{{4}}){_TIME}", name):
        first, second, year = map(int, match.groups())
        if first != second and 1 <= first <= 12 and 1 <= second <= 12:
            options = f"{year}-{first:02}-{second:02} or {year}-{second:02}-{first:02}"
            raise ValueError(f"is ambiguous: the day or the month may come first. Write {options}.")
        return _date(year, min(first, second), max(first, second))
    if re.fullmatch(r"\d\d?[-/]\d\d?[-/]\d\d", name):
        raise ValueError("is ambiguous: the year has two digits. Write it like 2023-01-11.")
    for pattern in _DATES:
        if match := re.fullmatch(pattern, name):
            return _date(int(match["year"]), _month(match["month"]), int(match["day"]))
    return None


def _month(word: str) -> int:
    if word.isdigit():
        return int(word)
    return next((number for number, name in enumerate(_MONTHS.split(), 1) if name.startswith(word)), 0)


def _date(year: int, month: int, day: int) -> dt.date:
    try:
        return dt.date(year, month, day)
    except ValueError:
        raise ValueError("is no day of the calendar. Write it as year-month-day, like 2023-01-11.") from None


def _version(name: str, variant: str | None) -> BuildSpec:
    try:
        version = Version(name)
    except InvalidVersion:
        raise ValueError(f"names no build. {_FORMS}") from None
    if version.epoch or len(version.release) not in (2, 3) or version.major > 99:
        raise ValueError(f"names no build. {_FORMS}")
    base = f"{version.major}.{version.minor}.{version.micro}"
    if version.pre:
        raise ValueError(f"is a source build or a release candidate. Name the release ({base}) or a nightly's date.")
    if version.dev is None:
        return BuildSpec(version=base if version.post is None else f"{base}.post{version.post}", variant=variant)
    day = _calendar_date(str(version.dev))
    if day is None:
        raise ValueError(f"has no date after 'dev'. Write it like {base}.dev20230111.")
    return BuildSpec(date=day, version=base, variant=variant)
