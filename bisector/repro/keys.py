"""Every key of a repro and of a nightly config: the one definition behind the loaders and the JSON Schemas."""

import functools
import re
import shlex
from dataclasses import replace
from typing import Any

from bisector.model.failure import Expectation
from bisector.model.units import parse_duration
from bisector.repro import scalars
from bisector.repro.build_spec import parse_build_spec
from bisector.repro.forms import SCALAR, STRING, Form, Key, choice, either, many, record, scalar, words_schema
from bisector.repro.model import GitHubTarget, Metric
from bisector.repro.value import Value

_STRING_OR_NUMBER = {"type": ["string", "number"]}


def _count(least: int) -> Form:
    number = {"type": "integer", "minimum": least, "maximum": scalars.MAX_COUNT}
    schema = {"anyOf": [number, {"type": "string", "pattern": "^[0-9]+$"}]}
    return scalar(functools.partial(scalars.parse_count, least=least), schema)


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]


def _shell_words(text: str) -> list[str]:
    try:
        return shlex.split(text.replace("\xa0", " "))
    except ValueError as error:
        raise ValueError(f"this cannot be split into arguments ({error}). Write a list: [one, two].") from None


def _assignment(text: str) -> tuple[str, str]:
    name, equals, content = text.partition("=")
    if not equals:
        raise ValueError("write NAME: value, or NAME=value. To pass on a variable of the host, use `secrets`.")
    if re.search(r"\s[A-Z_][A-Z0-9_]*=", content):
        raise ValueError("this looks like several variables. Write each as NAME: value, on a line of its own.")
    return scalars.parse_variable(name.strip()), content


def _variables(value: Value) -> dict[str, str]:
    entries = value.data if isinstance(value.data, dict) else {}
    name_form = scalar(scalars.parse_variable)
    return {name_form.read(replace(item, data=name, key="env")): _RAW.read(item) for name, item in entries.items()}


def _expectation(fields: dict[str, Any]) -> Expectation:
    if len(fields) != 1 or not all(fields.values()):
        raise ValueError("write exactly one of {regex: ...}, {signal: SIGSEGV} or {hang: true}, or a list of them.")
    return Expectation(**fields)


_RAW = scalar(str)
_TEXT = scalar(scalars.parse_text)
_LINE = scalar(scalars.parse_line)
_PATH = scalar(scalars.parse_text, STRING).placed()
_BOOL = scalar(
    scalars.parse_bool,
    {"anyOf": [{"type": "boolean"}, {"enum": [0, 1]}, words_schema(scalars.TRUE_WORDS + scalars.FALSE_WORDS)]},
)
_BUILD = scalar(parse_build_spec, _STRING_OR_NUMBER)
_DURATION = scalar(lambda text: parse_duration(scalars.bare(text)), _STRING_OR_NUMBER)
_SIZE = scalar(scalars.parse_memory, _STRING_OR_NUMBER)
_PYTHON = scalar(scalars.parse_python, _STRING_OR_NUMBER)
_VARIANT = scalar(scalars.parse_variant, STRING)
_ENV = either(
    dict,
    Form(_variables, {"type": "object", "additionalProperties": {"type": [*SCALAR["type"], "null"]}}),
    many(scalar(_assignment, STRING), _lines).then(dict),
)

_EXPECT_KEYS = {
    "text": Key(_TEXT, "Text in the failure.", "message error"),
    "regex": Key(scalar(scalars.parse_regex), "A Python regular expression to find in the failure.", "pattern re"),
    "signal": Key(scalar(scalars.parse_signal), "The signal that ends a process, such as SIGSEGV."),
    "hang": Key(_BOOL, "The run reaches its timeout.", "timeout"),
}
_EXPECT = either(dict, record(_EXPECT_KEYS).then(_expectation), _TEXT.then(lambda text: Expectation(text=text)))

_METRIC_NAME = scalar(scalars.parse_metric_name, STRING)
_METRIC_KEYS = {
    "name": Key(_METRIC_NAME, "The NAME in the line REPRO_METRIC NAME=12.5.", required=True),
    "worse": Key(choice("higher", "lower"), "Which way is bad. Default: higher.", "direction better"),
    "threshold": Key(scalar(scalars.parse_number, _STRING_OR_NUMBER), "The value between good and bad.", "limit"),
}
_METRIC = either(dict, record(_METRIC_KEYS).then(lambda fields: Metric(**fields)), _METRIC_NAME.then(Metric))

_LAUNCH_KEYS = {
    "script": Key(_PATH, "A Python file, relative to this file.", "path"),
    "code": Key(_RAW, "Inline Python.", "source"),
    "command": Key(
        either(list, many(_RAW).then(shlex.join), _RAW).then(scalars.parse_text),
        "A shell line or a list of words, such as a call of pytest.",
        "cmd run",
    ),
    "args": Key(many(_RAW, _shell_words), "The script's arguments.", "arguments argv"),
    "launcher": Key(choice("torchrun", "python", python3="python"), "What starts the script. Default: torchrun."),
    "nproc": Key(_count(1), "The number of ranks. Default: 1.", "ranks world_size nproc_per_node processes"),
    "env": Key(_ENV, "Environment variables.", "environment variables"),
}
_STAGE_KEYS = _LAUNCH_KEYS | {
    "torch": Key(_BUILD, "Pins this stage to one build. Default: the build under test.", "version build"),
    "name": Key(_LINE, "A label for whoever reads this file."),
}

REPRO = record(
    _LAUNCH_KEYS
    | {
        "stages": Key(many(record(_STAGE_KEYS).placed()), "Several launches in turn, in one folder.", "steps"),
        "name": Key(_LINE, "The name in reports. Default: this file's stem.", "title"),
        "description": Key(scalar(lambda text: text.strip() or None), "What goes wrong, for reports."),
        "issue": Key(scalar(lambda text: text.strip() or None), "The bug report's address, for reports.", "url"),
        "good": Key(_BUILD, "A build that passes: a version, a date or latest.", "start old from last_good"),
        "bad": Key(_BUILD, "A build that fails. Default: latest.", "end new to first_bad"),
        "expect": Key(many(_EXPECT), "The failure sought. Default: learned from the bad build.", "error failure"),
        "device": Key(choice("auto", "cpu", "cuda", gpu="cuda"), "Default: auto, which is cuda given enough GPUs."),
        "gpus": Key(_count(0), "How many GPUs. Default: the largest nproc."),
        "variant": Key(_VARIANT, "The kind of wheel, such as cpu, cu126 or rocm6.4.", "cuda cuda_version"),
        "python": Key(_PYTHON, "The interpreter's version, such as 3.10.", "python_version"),
        "requirements": Key(
            many(scalar(scalars.parse_requirement, STRING), _lines),
            "More packages, never torch itself.",
            "dependencies deps packages pip",
        ),
        "setup": Key(many(_TEXT), "Shell commands that run once per environment, with network and pip.", "install"),
        "files": Key(many(_PATH, _lines), "More files, folders or globs to copy beside the script."),
        "mounts": Key(many(_PATH, _lines), "Read-only data: PATH or PATH:/TARGET.", "volumes data"),
        "secrets": Key(many(scalar(scalars.parse_variable, STRING), _words), "Host variables to pass in and mask."),
        "timeout": Key(_DURATION, "The time limit of one run. Default: 10m."),
        "shm_size": Key(_SIZE, "The size of /dev/shm. Default: 8g.", "shm"),
        "memory": Key(_SIZE, "The memory limit of one run. Default: none.", "ram"),
        "network": Key(_BOOL, "Whether a run may use the network. Default: false.", "internet"),
        "flaky": Key(_BOOL, "The bug shows only on some runs. Default: false."),
        "metric": Key(_METRIC, "Judge by a number that the script prints."),
        "untrusted": Key(_BOOL, "Run only in a container, unless --runtime local is given. Default: false."),
    }
)

_MATRIX_KEYS = {
    "variant": Key(many(_VARIANT, _words), "Variants, such as [cpu, cu130]."),
    "python": Key(many(_PYTHON, _words), "Python versions, such as [3.10, 3.12]."),
}
_GITHUB_REPO = scalar(scalars.parse_github_repo, STRING)
_GITHUB_KEYS = {
    "repo": Key(_GITHUB_REPO, "The repository, as owner/name.", "repository", required=True),
    "labels": Key(many(_LINE), "Labels for new issues."),
    "post_api_errors": Key(_BOOL, "Also post when a repro uses an API that was removed. Default: false."),
}
_GITHUB = either(dict, record(_GITHUB_KEYS).then(lambda keys: GitHubTarget(**keys)), _GITHUB_REPO.then(GitHubTarget))

CONFIG = record(
    {
        "repros": Key(many(_PATH, _lines), "Repro files, folders, globs or shipped names.", required=True),
        "matrix": Key(record(_MATRIX_KEYS), "Every repro is checked on each combination."),
        "schedule": Key(scalar(scalars.parse_schedule, STRING), "When to check, in UTC. Default: 0 13 * * *.", "cron"),
        "keep_wheels": Key(choice("last-good", "all"), "Which nightlies stay in the cache. Default: last-good."),
        "site": Key(_PATH, "The dashboard's folder.", "dashboard"),
        "junit": Key(_PATH, "A JUnit XML file to write after each check."),
        "depth": Key(choice("nightly", "commit"), "How far a bisection goes. Default: commit."),
        "budget": Key(_DURATION, "The time limit of one bisection. Default: none."),
        "github": Key(_GITHUB, "Where to post new regressions. Default: nowhere."),
    }
)
