"""Single values, from their text. Each parser raises a ValueError that says how to write it."""

import datetime as dt
import math
import re
import signal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from bisector.model.units import parse_size
from bisector.repro.value import quoted

VARIANT = r"cpu|xpu|cu\d{2,3}|rocm\d+\.\d+(?:\.\d+)?"
TRUE_WORDS = ("true", "yes", "on", "y", "1")
FALSE_WORDS = ("false", "no", "off", "n", "0")
MAX_COUNT = 1024

_SCHEDULES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0"}


def bare(text: str) -> str:
    """A word without the blanks, quotes and typeset dashes that come along when it is pasted."""
    return re.sub("[\u2010-\u2015\u2212]", "-", text).strip().strip("'\"`\u2018\u2019\u201c\u201d\u200b\ufeff")


def parse_text(text: str) -> str:
    if not text.strip():
        raise ValueError("this is empty. Give it a value, or remove it.")
    return text.strip().replace("\xa0", " ")


def parse_line(text: str) -> str:
    return " ".join(parse_text(text).split())


def parse_bool(text: str) -> bool:
    word = bare(text).lower()
    if word not in TRUE_WORDS + FALSE_WORDS:
        raise ValueError(f"{quoted(text)} is neither true nor false. Write one of these.")
    return word in TRUE_WORDS


def parse_count(text: str, least: int) -> int:
    match = re.fullmatch(r"\+?(\d{1,6})(?:\.0+)?", bare(text))
    if not match or not least <= int(match[1]) <= MAX_COUNT:
        raise ValueError(f"{quoted(text)} will not do. Write a whole number from {least} to {MAX_COUNT}.")
    return int(match[1])


def parse_number(text: str) -> float:
    try:
        number = float(bare(text))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{quoted(text)} is not a number. Write it like 12.5, with no unit.")
    return number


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
        raise ValueError("torch is the thing under test. Remove it here, and name its builds with `good` and `bad`.")
    return line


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
