"""Single values, from their text. Each parser raises a ValueError that says how to write it."""

import datetime as dt
import math
import re
import shlex
import signal
from contextlib import suppress
from pathlib import PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from bisector.model.build import BuildSpec
from bisector.model.units import parse_size

VARIANT = r"cpu|xpu|cu\d{2,3}|rocm\d+\.\d+(?:\.\d+)?"
MAX_COUNT = 1024

_FORMS = "Write a release (2.4.1), a date (2023-01-11), a nightly (2.0.0.dev20230111), 30d ago, or latest."
_DAYS_IN = {"d": 1, "day": 1, "w": 7, "wk": 7, "week": 7, "mo": 30, "month": 30, "y": 365, "year": 365}
_TIME = r"(?:[t ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:z|utc|[+-]\d\d:?\d\d)?)?"
_YEAR_FIRST = (rf"(\d{{4}})[-/._ ](\d\d?)[-/._ ](\d\d?){_TIME}", r"(?:\.?dev)?(\d{4})(\d\d)(\d\d)")
_ANY_RELEASE = r"v?\d{1,4}(?:\.\d+)*(?:\.post\d+)?"
_MONTH = r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b"
_NO_DAY = "is no day of the calendar. Write it as year-month-day, like 2023-01-11."
_SCHEDULES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0"}


def quoted(text: str) -> str:
    """User text for a message: short, and with no control characters."""
    return repr(text if len(text) <= 80 else text[:79] + "…")


def bare(text: str) -> str:
    """A word without the blanks, quotes and typeset dashes that come along when it is pasted."""
    return re.sub("[\u2010-\u2015\u2212]", "-", text).strip().strip("'\"`\u2018\u2019\u201c\u201d\u200b\ufeff")


def parse_source_build(text: str) -> bool | str:
    """A switch, or a command."""
    switches = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
    word = bare(text).lower()
    return switches[word] if word in switches else parse_text(text)


def parse_text(text: str) -> str:
    if not text.strip():
        raise ValueError("this is empty. Give it a value, or remove it.")
    return text.strip().replace("\xa0", " ")


def parse_line(text: str) -> str:
    return " ".join(parse_text(text).split())


def parse_memory(text: str) -> int:
    size = parse_size(bare(text))
    if size < 2**16:
        raise ValueError(f"{quoted(text)} means {size} bytes, in which nothing runs. Add a unit, as in 64m or 8g.")
    return size


def parse_python(text: str) -> str:
    """Major and minor version, from "3.10", "3.10.4", "python3.10" or "cp310"."""
    match = re.fullmatch(r"(?:c?python ?|py|cp|v)?3\.?(\d\d?)(?:\.(?:\d+|x))?", bare(text).lower())
    if not match or int(match[1]) < 7:
        raise ValueError(f"{quoted(text)} is not a supported Python version. Write it like 3.10; the oldest is 3.7.")
    return f"3.{int(match[1])}"


def parse_variant(text: str) -> str:
    """The name of an index's folder, from that name or from "CUDA 12.6" or "ROCm 6.4"."""
    word = re.sub(r"[ +_-]", "", bare(text).lower())
    word = re.sub(r"^cu(?:da)?(\d\d?)\.?(\d)$", r"cu\1\2", word)
    if not re.fullmatch(VARIANT, word):
        raise ValueError(f"{quoted(text)} is not a variant. Write it like cpu, cu126, rocm6.4 or xpu.")
    return word


def parse_requirement(text: str) -> str:
    line = re.split(r"\s#", text, maxsplit=1)[0].strip()
    if line.startswith("-"):
        raise ValueError(f"{quoted(line)} is an option of pip. List packages here, and run pip itself under `setup`.")
    try:
        requirement = Requirement(line)
    except (InvalidRequirement, RecursionError):
        raise ValueError(
            f"{quoted(line)} is not a requirement. Write one package per entry, like 'numpy>=1.24,<2' "
            "(in quotes) or 'name @ git+URL'."
        ) from None
    if canonicalize_name(requirement.name) in ("torch", "pytorch"):
        raise ValueError(
            "torch is the thing under test. Remove it here, and name its builds with `good` and `bad`, or with "
            "the key `torch` where `package` names another."
        )
    return line


def parse_package(text: str) -> str:
    try:
        name = canonicalize_name(bare(text), validate=True)
    except ValueError:
        raise ValueError(
            f"{quoted(text)} is not a package's name. Write pip's name for it, and its versions in `good` and `bad`."
        ) from None
    return "torch" if name == "pytorch" else name


def parse_held_torch(text: str) -> BuildSpec | str:
    return "none" if bare(text).lower() == "none" else parse_build_spec(text)


def parse_variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        # What follows a "=" may be a secret, and is not shown.
        raise ValueError(f"{quoted(re.sub('(?s)=.*', '=…', text))} is not a variable's name. Write it like HF_TOKEN.")
    return text


def parse_regex(text: str) -> str:
    try:
        pattern = re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{quoted(text)} is not a regular expression ({error}). Escape it, or give text.") from None
    if pattern.search(""):
        raise ValueError(f"{quoted(text)} matches empty text, and so any failure. Make it narrower.")
    return text


def parse_signal(text: str) -> str:
    word = bare(text).upper()
    try:
        if re.fullmatch(r"-?\d{1,3}", word):
            return signal.Signals(abs(int(word)) % 128).name
        return signal.Signals["SIG" + word.removeprefix("SIG")].name
    except (KeyError, ValueError):
        raise ValueError(f"{quoted(text)} is not a signal. Write it like SIGSEGV or SIGABRT.") from None


def parse_metric_name(text: str) -> str:
    if not re.fullmatch(r"[^\s=]+", bare(text)):
        raise ValueError(f"{quoted(text)} is not a metric's name. Write the NAME of the line REPRO_METRIC NAME=12.5.")
    return bare(text)


def parse_compared(text: str) -> str:
    path = PurePosixPath(bare(parse_text(text)))
    if str(path).lower() in ("stdout", "/dev/stdout", "-"):
        return "stdout"
    if str(path).lower() in ("stderr", "true", "false", "yes", "no"):
        raise ValueError(f"{quoted(text)} cannot be compared. Write stdout, or a file that the repro writes.")
    if path.is_absolute() or ".." in path.parts or not path.parts or path.parts[0] == "~":
        raise ValueError(f"{quoted(text)} is no file in the run's working folder. Write it there, like weights.pt.")
    return str(path)


def parse_tolerance(text: str) -> float:
    word = bare(text)
    with suppress(ValueError):
        if 0 <= (number := float(word.removesuffix("%"))) < math.inf:
            return number / 100 if word.endswith("%") else number
    raise ValueError(f"{quoted(text)} is not a tolerance. Write a number of at least 0, like 1e-5.")


def parse_schedule(text: str) -> str:
    from cronsim import CronSim, CronSimError

    fields = _SCHEDULES.get(bare(text).lower(), bare(text)).split()
    try:
        if len(fields) == 5 and next(CronSim(" ".join(fields), dt.datetime.now(dt.UTC)), None):
            return " ".join(fields)
        why = "it never fires" if len(fields) == 5 else "it needs five fields"
    except CronSimError as error:
        why = str(error).lower()
    raise ValueError(f'{quoted(text)} is not a cron schedule ({why}). Write it like "0 13 * * *", in UTC.')


def parse_github_repo(text: str) -> str:
    match = re.fullmatch(r"(?:https://github\.com/)?(\w[\w.-]*/(?!\.+/?$)[\w.-]+?)(?:\.git)?/?", bare(text), re.ASCII)
    if not match:
        raise ValueError(f"{quoted(text)} is not a repository. Write it like owner/name.")
    return match[1]


def parse_notify_url(text: str) -> str:
    """The text holds a token as a rule, so no message repeats it."""
    url = bare(text)
    if not re.fullmatch(r"(?:[\w+-]+://|\$\{\w+\}).*", url):
        raise ValueError("this is not a URL. Write it like slack://${SLACK_TOKEN}/CHANNEL, or as ${VARIABLE} alone.")
    return url


def parse_day(text: str) -> dt.date:
    """Never one that is counted from today, which would move on with every check."""
    try:
        if day := _calendar_date(" ".join(bare(text).lower().split())):
            return day
    except ValueError as error:
        raise ValueError(f"{quoted(text)} {error}") from None
    raise ValueError(f"{quoted(text)} {_NO_DAY}")


def split_words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def split_lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]


def split_arguments(text: str) -> list[str]:
    try:
        return shlex.split(text.replace("\xa0", " "))
    except ValueError as error:
        raise ValueError(f"this cannot be split into arguments ({error}). Write a list: [one, two].") from None


def parse_assignment(text: str) -> tuple[str, str]:
    name, equals, content = text.partition("=")
    if not equals:
        raise ValueError("write NAME: value, or NAME=value. To pass on a variable of the host, use `secrets`.")
    if re.search(r"\s[A-Z_][A-Z0-9_]*=", content):
        raise ValueError("this looks like several variables. Write each as NAME: value, on a line of its own.")
    return parse_variable(name.strip()), content


def parse_build_spec(text: str, today: dt.date | None = None, package: str = "torch") -> BuildSpec:
    """Read a release, a nightly, a date or `latest`. A ValueError says how to write it."""
    name = " ".join(bare(text).lower().split())
    name = re.sub(rf"^{package.replace('-', '[-_.]')} ?(?:={{1,3}}|-|@)? ?", "", name)
    name = re.sub(r"^(?:py)?torch ?(?:={1,3}|-|@)? ?", "", name)
    name = re.sub(r"-cp\d+-[\w.-]+\.whl$", "", name).replace("%2b", "+")
    name, _, local = name.partition("+")
    tag = re.match(rf"(?:{VARIANT})(?![a-z\d])", local)
    variant = tag[0] if tag else None
    try:
        if name == "latest":
            return BuildSpec(variant=variant)
        # Other packages number their releases in any way, by the calendar too.
        if package != "torch" and "nightly" not in package and re.fullmatch(_ANY_RELEASE, name):
            return BuildSpec(version=name.removeprefix("v"), variant=variant)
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
    for pattern in _YEAR_FIRST:
        if match := re.fullmatch(pattern, name):
            return _date(*map(int, match.groups()))
    return _date_in_words(name)


def _date_in_words(name: str) -> dt.date | None:
    """Only these go to dateutil, which would take 2.4.1 for a date and 2023-13-01 for a day in January."""
    words = re.sub(r"[-/.,_]", " ", re.sub(r"([a-z]{3})[a-z]+", r"\1", re.sub(rf"{_TIME}$", "", name)))
    if not re.search(_MONTH, words) or sorted(len(number) > 2 for number in re.findall(r"\d+", words)) != [False, True]:
        return None
    from dateutil import parser

    try:
        day = parser.parse(words, fuzzy=True).date()
    except (ValueError, OverflowError):
        raise ValueError(_NO_DAY) from None
    # It fills in from today whatever it cannot place.
    if {day.day, day.year} != set(map(int, re.findall(r"\d+", words))):
        raise ValueError(_NO_DAY)
    return day


def _date(year: int, month: int, day: int) -> dt.date:
    try:
        return dt.date(year, month, day)
    except ValueError:
        raise ValueError(_NO_DAY) from None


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
