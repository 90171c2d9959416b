"""Every key of a repro and of a nightly config: the one definition behind the loaders and the JSON Schemas.

To add a key, declare it here and give the dataclass in `model.py` a field of that name, which holds its default.
"""

import datetime as dt
import difflib
import re
import shlex
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    FiniteFloat,
    GetPydanticSchema,
    PlainValidator,
    Tag,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from bisector.model.build import BuildSpec
from bisector.model.failure import Expectation
from bisector.model.units import parse_duration
from bisector.repro import values
from bisector.repro.document import NullText, YamlNode
from bisector.repro.model import GitHubTarget, Metric, Mute
from bisector.repro.values import MAX_COUNT, bare, quoted, split_lines, split_words

T = TypeVar("T")

# By the start of pydantic's name for the error.
_MESSAGES = {
    "bool": "{input} is neither true nor false. Write one of these.",
    "float": "{input} is not a number. Write it like 12.5, with no unit.",
    "finite": "{input} is not a number. Write it like 12.5, with no unit.",
    "int": "{input} is not a whole number. Write it like 2.",
    "greater": "{input} is too small. Write a whole number of at least {ge}.",
    "less": "{input} is too large. Write a whole number of at most {le}.",
    "literal": "{input} is unknown. Write {expected}.",
}


def _text(given: object) -> str:
    if isinstance(given, list):
        raise ValueError("this takes one value, not a list. If the brackets are part of it, put it in quotes.")
    if not isinstance(given, str):
        raise ValueError("this takes one value, not keys. If it holds ': ' or braces, put it in quotes.")
    if re.search("[\0\ud800-\udfff]", given):
        raise ValueError("this holds a character that is not text. Remove it.")
    return str(given)


def _parsed(parse: Callable[[str], object], written: object = str | float | bool) -> PlainValidator:
    """One value, which `parse` reads from its text. `written` is what editors allow."""
    return PlainValidator(lambda given: parse(_text(given)), json_schema_input_type=written)


def _word(*words: str, **synonyms: str) -> BeforeValidator:
    """One of some words, in any case. The list gives completion in editors, and the pattern allows capitals."""

    def read(given: object) -> str:
        word = bare(_text(given)).lower().replace("_", "-")
        return synonyms.get(word, word)

    pattern = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join([*words, *synonyms]))
    schema = {"anyOf": [{"enum": words}, {"type": "string", "pattern": f"^({pattern.replace('-', '[-_]')})$"}]}
    return BeforeValidator(read, json_schema_input_type=Annotated[str, WithJsonSchema(schema)])


def _many(split: Callable[[str], list[str]] = lambda text: [text]) -> GetPydanticSchema:
    """A list, or one item in its place. `split` cuts a single string into several."""

    def listed(given: object) -> object:
        return split(given) if isinstance(given, str) else given if isinstance(given, list) else [given]

    return GetPydanticSchema(
        BeforeValidator(listed).__get_pydantic_core_schema__,
        lambda core, handler: {"anyOf": [schema := handler(core), schema["items"]]},
    )


def _short(key: str) -> GetPydanticSchema:
    """A mapping, or the value of its main key alone."""
    return GetPydanticSchema(
        BeforeValidator(
            lambda given: given if isinstance(given, dict) else {key: _text(given)}
        ).__get_pydantic_core_schema__,
        lambda core, handler: {"anyOf": [handler(core), {"type": ["string", "number", "boolean"]}]},
    )


def _command(given: object) -> str:
    return values.parse_text(shlex.join(map(_text, given)) if isinstance(given, list) else _text(given))


def _build_name(given: object, info: ValidationInfo) -> BuildSpec:
    return values.parse_build_spec(_text(given), package=info.data.get("package") or "torch")


def _key(meaning: str, mistaken: str = "", *, required: bool = False) -> Any:
    """`mistaken` holds the words that people write in its place."""
    return Field(... if required else None, description=meaning, json_schema_extra={"mistaken": mistaken})


Many = Annotated[tuple[T, ...], _many()]
Lines = Annotated[tuple[T, ...], _many(split_lines)]
Words = Annotated[tuple[T, ...], _many(split_words)]
Raw = Annotated[str, _parsed(str)]
Text = Annotated[str, _parsed(values.parse_text)]
OneLine = Annotated[str, _parsed(values.parse_line)]
Prose = Annotated[str, _parsed(lambda text: text.strip() or None)]
PathText = Annotated[str, _parsed(values.parse_text, str)]
Variable = Annotated[str, _parsed(values.parse_variable, str)]
BuildName = Annotated[BuildSpec, PlainValidator(_build_name, json_schema_input_type=str | float)]
PackageName = Annotated[str, _parsed(values.parse_package, str)]
HeldTorch = Annotated[BuildSpec | Literal["none"], _parsed(values.parse_held_torch, str | float)]
SourceBuild = Annotated[bool | str, _parsed(values.parse_source_build, str | bool)]
Duration = Annotated[float, _parsed(lambda text: parse_duration(bare(text)), str | float)]
Size = Annotated[int, _parsed(values.parse_memory, str | float)]
Python = Annotated[str, _parsed(values.parse_python, str | float)]
Variant = Annotated[str, _parsed(values.parse_variant, str)]
Switch = Annotated[
    bool,
    BeforeValidator(
        lambda given: bare(_text(given)),
        bool | Literal[0, 1] | Annotated[str, _word("true", "false", "yes", "no", "on", "off", "y", "n", "1", "0")],
    ),
]
Number = Annotated[FiniteFloat, BeforeValidator(lambda given: bare(_text(given)), str | float)]
Compared = Annotated[str, _parsed(values.parse_compared, str)]
Tolerance = Annotated[float, _parsed(values.parse_tolerance, str | float)]
_Digits = Annotated[str, Field(pattern="^[0-9]+$")]
_FromZero = Annotated[int, Field(ge=0, le=MAX_COUNT)]
_FromOne = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Count = Annotated[_FromZero, BeforeValidator(lambda given: bare(_text(given)), _FromZero | _Digits)]
Ranks = Annotated[_FromOne, BeforeValidator(lambda given: bare(_text(given)), _FromOne | _Digits)]
RequirementLine = Annotated[str, _parsed(values.parse_requirement, str)]
Schedule = Annotated[str, _parsed(values.parse_schedule, str)]
Launcher = Annotated[Literal["torchrun", "python"], _word("torchrun", "python", python3="python")]
DeviceChoice = Annotated[Literal["auto", "cpu", "cuda"], _word("auto", "cpu", "cuda", gpu="cuda")]
Worse = Annotated[Literal["higher", "lower"], _word("higher", "lower")]
KeptWheels = Annotated[Literal["last-good", "all"], _word("last-good", "all")]
DepthChoice = Annotated[Literal["nightly", "commit"], _word("nightly", "commit")]
Arguments = Annotated[tuple[Raw, ...], _many(values.split_arguments)]
ShellLine = Annotated[str, PlainValidator(_command, Raw | list[Raw])]
_ByName = dict[Variable, Annotated[str, _parsed(str, str | float | bool | None)]]
_Assignments = Lines[Annotated[tuple[str, str], _parsed(values.parse_assignment, str)]]
Variables = Annotated[
    Annotated[_ByName, Tag("a mapping")] | Annotated[_Assignments, AfterValidator(dict), Tag("a list")],
    Discriminator(lambda given: "a mapping" if isinstance(given, dict) else "a list"),
]


def _tidy(schema: dict[str, Any]) -> None:
    for field in schema["properties"].values():
        for name in ("title", "default", "mistaken"):
            field.pop(name, None)


class Keys(BaseModel):
    """A mapping with known keys. A key with no value is not given."""

    model_config = ConfigDict(extra="forbid", defer_build=True, json_schema_extra=_tidy)

    @classmethod
    def read(cls, document: YamlNode) -> Self:
        try:
            return cls.model_validate(document.plain())
        except ValidationError as errors:
            error = errors.errors()[0]
        context, node = error.get("ctx", {}), document.at(*error["loc"])
        if error["type"] == "unknown_key":
            node = YamlNode("", node.at(context["name"]).place, node.key)
        elif error["loc"][-1:] == ("[key]",):  # not under its own name, which may hold a secret
            node = YamlNode("", node.place, document.at(*error["loc"][:-2]).key)
        own = next((text for start, text in _MESSAGES.items() if error["type"].startswith(start)), None)
        said = own.format(input=quoted(str(error["input"])), **context) if own else context.get("error", error["msg"])
        raise node.fault(str(said))

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}

    @model_validator(mode="before")
    @classmethod
    def _known(cls, given: object) -> dict[str, object]:
        fields = cls.model_fields
        if not isinstance(given, dict):
            raise ValueError(f"expected `key: value` entries such as `{next(iter(fields))}: ...`, colon and space.")
        for name in given:
            if name not in fields:
                raise PydanticCustomError("unknown_key", "unknown key", {"name": name, "error": cls._unknown(name)})
        for name, field in fields.items():
            if field.is_required() and (not given.get(name) or isinstance(given[name], NullText)):
                raise ValueError(f"`{name}` is missing. Add it: {field.description}")
        return {name: value for name, value in given.items() if not isinstance(value, NullText)}

    @classmethod
    def _unknown(cls, name: str) -> str:
        extras: dict[str, Any] = {key: field.json_schema_extra for key, field in cls.model_fields.items()}
        meant = {word: key for key, extra in extras.items() for word in extra["mistaken"].split()}
        meant |= {key: key for key in extras}
        if close := difflib.get_close_matches(name[:80].lower().replace("-", "_"), meant, n=1, cutoff=0.7):
            return f"unknown key {quoted(name)}. Did you mean {meant[close[0]]!r}?"
        return f"unknown key {quoted(name)}. The keys are: {', '.join(extras)}. Text that holds ': ' needs quotes."


class ExpectKeys(Keys):
    text: Text | None = _key("Text in the failure.", "message error")
    regex: Annotated[str, _parsed(values.parse_regex)] | None = _key(
        "A Python regular expression to find in the failure.", "pattern re"
    )
    signal: Annotated[str, _parsed(values.parse_signal)] | None = _key(
        "The signal that ends a process, such as SIGSEGV."
    )
    hang: Switch | None = _key("The run reaches its timeout.", "timeout")

    def expectation(self) -> Expectation:
        fields = self.given()
        if len(fields) != 1 or not all(fields.values()):
            raise ValueError("write exactly one of {regex: ...}, {signal: SIGSEGV} or {hang: true}, or a list of them.")
        return Expectation(**fields)


class MetricKeys(Keys):
    name: Annotated[str, _parsed(values.parse_metric_name, str)] = _key(
        "The NAME in the line REPRO_METRIC NAME=12.5.", required=True
    )
    worse: Worse | None = _key("Which way is bad. Default: higher.", "direction better")
    threshold: Number | None = _key("The value between good and bad.", "limit")


class ProjectKeys(Keys):
    path: PathText | None = _key("The project's folder. Default: this file's.", "folder dir")
    extras: Words[OneLine] | None = _key("Extras and dependency groups beside those for tests.", "extra groups")
    exclude: Words[PackageName] | None = _key("Dependencies to leave out.", "without skip")
    venv: PathText | None = _key("The environment whose versions are kept, or none. Default: the project's own.")
    install: Switch | None = _key("Whether the project is installed. Default: if it is a package.")


class MatrixKeys(Keys):
    variant: Words[Variant] | None = _key("Variants, such as [cpu, cu130].")
    python: Words[Python] | None = _key("Python versions, such as [3.10, 3.12].")


class GitHubKeys(Keys):
    repo: Annotated[str, _parsed(values.parse_github_repo, str)] = _key(
        "The repository, as owner/name.", "repository", required=True
    )
    labels: Many[OneLine] | None = _key("Labels for new issues.")
    post_api_errors: Switch | None = _key("Also post when a repro uses an API that was removed. Default: false.")


class MuteKeys(Keys):
    repro: OneLine = _key("The repro's name, as `bisect status` shows it.", "name", required=True)
    until: Annotated[dt.date, _parsed(values.parse_day, str)] = _key(
        "The mute's last day, such as 2026-01-31.", "end expires date", required=True
    )
    reason: OneLine | None = _key("Why, for whoever sees the dashboard.", "why note")


# Once checked, these are the dataclasses of `model.py`.
ExpectEntry = Annotated[ExpectKeys, _short("text"), AfterValidator(ExpectKeys.expectation)]
MetricEntry = Annotated[MetricKeys, _short("name"), AfterValidator(lambda keys: Metric(**keys.given()))]
ProjectEntry = Annotated[ProjectKeys, _short("path")]
MuteEntry = Annotated[MuteKeys, AfterValidator(lambda keys: Mute(**keys.given()))]
GitHubEntry = Annotated[GitHubKeys, _short("repo"), AfterValidator(lambda keys: GitHubTarget(**keys.given()))]


class LaunchKeys(Keys):
    script: PathText | None = _key("A Python file, relative to this file.", "path")
    code: Raw | None = _key("Inline Python.", "source")
    command: ShellLine | None = _key("A shell line or a list of words, such as a call of pytest.", "cmd run")
    args: Arguments | None = _key("The script's arguments.", "arguments argv")
    launcher: Launcher | None = _key("What starts the script. Default: torchrun.")
    nproc: Ranks | None = _key("Ranks on each node. Default: 1.", "ranks world_size nproc_per_node processes")
    nnodes: Ranks | None = _key("The number of nodes, each with a torchrun of its own. Default: 1.", "nodes num_nodes")
    env: Variables | None = _key("Environment variables.", "environment variables")


class StageKeys(LaunchKeys):
    torch: BuildName | None = _key("Pins this stage to one build. Default: the build under test.", "version build")
    name: OneLine | None = _key("A label for whoever reads this file.")


class ReproKeys(LaunchKeys):
    model_config = ConfigDict(title="torch-bisector repro")

    stages: Many[StageKeys] | None = _key("Several launches in turn, in one folder.", "steps")
    name: OneLine | None = _key("The name in reports. Default: this file's stem.", "title")
    description: Prose | None = _key("What goes wrong, for reports.")
    issue: Prose | None = _key("The bug report's address, for reports.", "url")
    package: PackageName | None = _key("The distribution whose builds are searched. Default: torch.", "library")
    torch: HeldTorch | None = _key("The torch that is held fixed meanwhile. Default: the newest that suits both ends.")
    repository: Text | None = _key("The package's git repository: a path, a URL or none.", "repo git")
    build: SourceBuild | None = _key("Build commits from source: true, or the command that makes the wheel.")
    good: BuildName | None = _key(
        "What passes: a version, a date, latest, or the path of an environment.", "start old from last_good"
    )
    bad: BuildName | None = _key(
        "What fails: a build, or the path of an environment. Default: latest.", "end new to first_bad"
    )
    expect: Many[ExpectEntry] | None = _key("The failure sought. Default: learned from the bad build.", "error failure")
    device: DeviceChoice | None = _key("Default: auto, which is cuda given enough GPUs.")
    gpus: Count | None = _key("How many GPUs on each node. Default: the largest nproc.")
    variant: Variant | None = _key("The kind of wheel, such as cpu, cu126 or rocm6.4.", "cuda cuda_version")
    python: Python | None = _key("The interpreter's version, such as 3.10.", "python_version")
    requirements: Lines[RequirementLine] | None = _key(
        "More packages, never torch itself.", "dependencies deps packages pip"
    )
    setup: Many[Text] | None = _key("Shell commands that run once per environment, with network and pip.", "install")
    files: Lines[PathText] | None = _key("More files, folders or globs to copy beside the script.")
    project: ProjectEntry | None = _key(
        "A project's folder: its files and dependencies are taken, and it is installed."
    )
    include_source: Switch | None = _key("Whether reports show source code. Default: only of files that are named.")
    mounts: Lines[PathText] | None = _key("Read-only data: PATH or PATH:/TARGET.", "volumes data")
    secrets: Words[Variable] | None = _key("Host variables to pass in and mask.")
    timeout: Duration | None = _key("The time limit of one run. Default: 10m.")
    shm_size: Size | None = _key("The size of /dev/shm. Default: 8g.", "shm")
    memory: Size | None = _key("The memory limit of one run. Default: none.", "ram")
    network: Switch | None = _key("Whether a run may use the network. Default: only a project's.", "internet")
    flaky: Switch | None = _key("The bug shows only on some runs. Default: false.")
    metric: MetricEntry | None = _key("Judge by a number that the script prints.")
    compare: Lines[Compared] | None = _key(
        "stdout, or files that the repro writes: it fails when they differ from the good end's.", "diff outputs"
    )
    rtol: Tolerance | None = _key("With `compare`, the relative difference that is allowed.", "tolerance rel_tol")
    atol: Tolerance | None = _key("With `compare`, the absolute difference that is allowed.", "abs_tol")
    untrusted: Switch | None = _key("Run only in a container, unless --runtime local is given. Default: false.")


class ConfigKeys(Keys):
    model_config = ConfigDict(title="torch-bisector nightly config")

    repros: Lines[PathText] = _key("Repro files, folders, globs or shipped names.", required=True)
    matrix: MatrixKeys | None = _key("Every repro is checked on each combination.")
    schedule: Schedule | None = _key("When to check, in UTC. Default: 0 13 * * *.", "cron")
    keep_wheels: KeptWheels | None = _key("Which nightlies stay in the cache. Default: last-good.")
    site: PathText | None = _key("The dashboard's folder.", "dashboard")
    junit: PathText | None = _key("A JUnit XML file to write after each check.")
    depth: DepthChoice | None = _key("How far a bisection goes. Default: commit.")
    budget: Duration | None = _key("The time limit of one bisection. Default: none.")
    github: GitHubEntry | None = _key("Where to post new regressions. Default: nowhere.")
    notify: Lines[Annotated[str, _parsed(values.parse_notify_url, str)]] | None = _key(
        "Apprise URLs, with ${VARIABLES} for secrets. Each is told of a break, a fix, and a check that cannot test.",
        "notifications slack webhook email alerts",
    )
    mute: Many[MuteEntry] | None = _key("Repros that are still run and shown, but not announced.", "ignore silence")
    id: OneLine | None = _key("Whose state this is, wherever the file lies. Default: it goes by the file.")
