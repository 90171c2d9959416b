"""A YAML file as a tree that keeps its line numbers, within fixed limits."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from bisector.model.errors import UsageError
from bisector.repro.encoding import read_text
from bisector.repro.values import quoted

MAX_BYTES = 2**20
MAX_DEPTH = 16
MAX_VALUES = 10_000  # an alias counts as all that it stands for

_NULLS = ("", "~", "null", "Null", "NULL")
_QUOTE_IT = "Put the value in single quotes."
_SYNTAX_ADVICE = (
    (r"'\\t'", "Use spaces, not tabs."),
    (r"mapping values are not allowed", "Check the indentation, and put a value that holds ': ' in quotes."),
    (r"escape", "Use single quotes, in which a backslash means itself."),
    (r"quoted scalar", "Close the quote."),
    (r"cannot start any token|an alias|an anchor|a tag", _QUOTE_IT),
    (r"flow", "Close each [ and {, and put values that hold commas or brackets in quotes."),
    (r"", "Check the indentation, the space after each colon, and the quotes."),
)


class NullText(str):
    """A null as it was spelled. It leaves a key out, but is text in `env` and `args`."""


@dataclass(frozen=True)
class YamlNode:
    """What the user wrote, and where. Scalars stay text until their key is known, so 2.10 never becomes 2.1."""

    data: "str | list[YamlNode] | dict[str, YamlNode]"
    place: str  # "repro.yaml:3", or a flag
    key: str = ""  # the key that it stands under
    is_null: bool = False

    def fault(self, message: str) -> UsageError:
        return UsageError(": ".join(part for part in (self.place, self.key, message) if part))

    @contextmanager
    def located(self) -> Iterator[None]:
        """Report a ValueError as a fault at this place."""
        try:
            yield
        except ValueError as error:
            raise self.fault(str(error)) from None

    def at(self, *steps: str | int) -> "YamlNode":
        """The entry that these keys and indexes lead to, or the nearest one above it: the best place to point at."""
        value = self
        for step in steps:
            if isinstance(value.data, dict) and isinstance(step, str):
                value = value.data.get(step, value)
            elif isinstance(value.data, list) and isinstance(step, int):
                value = value.data[step]
        return value

    def plain(self) -> object:
        if isinstance(self.data, dict):
            return {key: value.plain() for key, value in self.data.items()}
        if isinstance(self.data, list):
            return [value.plain() for value in self.data]
        return NullText(self.data) if self.is_null else self.data

    @staticmethod
    def from_flag(flag: str, given: object) -> "YamlNode":
        if isinstance(given, list | tuple):
            return YamlNode([YamlNode.from_flag(flag, item) for item in given], flag)
        if isinstance(given, Mapping):
            return YamlNode({str(key): YamlNode.from_flag(flag, item) for key, item in given.items()}, flag)
        return YamlNode(str(given), flag, is_null=given is None)


def read_document(path: Path) -> YamlNode:
    text = _unpasted(read_text(path, MAX_BYTES))
    try:
        return _Composer(path, text).document()
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UsageError(f"{path}:{line}: this holds a control character. Save the file as plain text.") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(path, error) from None


def _unpasted(text: str) -> str:
    """Undo what comes along from a web page: a Markdown fence, and no-break spaces in the layout."""
    if fenced := re.fullmatch(r"(?s)(\n*)(```|~~~)[\w ]*(\n.*\n)\2", text.rstrip()):
        text = fenced[1] + fenced[3]
    layout = r"(?m)^[ \xa0]*(?:-[ \xa0]+)?(?:\w+:[ \xa0]+)?"
    return re.sub(layout, lambda match: match[0].replace("\xa0", " "), text)


def _syntax_fault(path: Path, error: yaml.MarkedYAMLError) -> UsageError:
    said = ", ".join(part for part in (error.context, error.problem) if part)
    # An open quote or bracket, or a key without its colon, is noticed only further down.
    opened_earlier = re.search("quoted scalar|flow (seq|map)|simple key", error.context or "")
    mark = error.context_mark if opened_earlier else error.problem_mark
    advice = next(advice for pattern, advice in _SYNTAX_ADVICE if re.search(pattern, said))
    return UsageError(f"{path}:{mark.line + 1 if mark else 1}: this is not valid YAML ({said}). {advice}")


class _Composer:
    """Builds the tree from the parser's events, so that a limit stops the reading at once."""

    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._events = yaml.parse(text, Loader=yaml.BaseLoader)
        self._anchors: dict[str, tuple[YamlNode, int]] = {}
        self._count = 0

    def document(self) -> YamlNode:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        documents = [self._value(next(self._events), "", 0) for _ in starts]
        filled = [document for document in documents if not document.is_null]
        if len(filled) > 1:
            raise filled[1].fault("a second YAML document starts here. Give it a file of its own, or remove the ---.")
        return filled[0] if filled else YamlNode({}, f"{self._path}:1")

    def _value(self, event: Any, key: str, depth: int) -> YamlNode:
        here = YamlNode("", f"{self._path}:{event.start_mark.line + 1}", key)
        if depth > MAX_DEPTH:
            raise here.fault(f"this is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), here)
        if event.tag and not re.fullmatch(r"tag:yaml.org,2002:(str|int|float|bool|seq|map|timestamp)", event.tag):
            raise here.fault(f"the YAML tag {quoted(event.tag)} is not supported. {_QUOTE_IT}")
        count_before = self._count
        self._spend(1, here)
        if isinstance(event, yaml.ScalarEvent):
            value = replace(here, data=event.value, is_null=event.implicit[0] and event.value in _NULLS)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = replace(here, data=self._sequence(key, depth + 1))
        else:
            value = replace(here, data=self._mapping(depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - count_before
        return value

    def _alias(self, anchor: str, here: YamlNode) -> YamlNode:
        if anchor not in self._anchors:
            raise here.fault(f"the alias {quoted('*' + anchor)} names no finished anchor above it. {_QUOTE_IT}")
        value, count = self._anchors[anchor]
        self._spend(count, here)
        return replace(value, place=here.place, key=here.key)

    def _spend(self, count: int, here: YamlNode) -> None:
        self._count += count
        if self._count > MAX_VALUES:
            raise here.fault(f"the file passes the limit of {MAX_VALUES} values, aliases expanded. Shorten it.")

    def _sequence(self, key: str, depth: int) -> list[YamlNode]:
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, key, depth))
        return [item for item in items if item.data or not item.is_null]

    def _mapping(self, depth: int) -> dict[str, YamlNode]:
        entries: dict[str, YamlNode] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._value(event, "", depth)
            if not isinstance(key.data, str):
                raise key.fault(f"a key must be a plain word. If this is a value: {_QUOTE_IT}")
            if key.data in entries:
                first = entries[key.data].place.rpartition(":")[2]
                raise key.fault(f"the key {quoted(key.data)} is repeated (first on line {first}). Keep one of them.")
            label = key.data if re.fullmatch(r"\w{1,40}", key.data) else quoted(key.data)
            entries[key.data] = replace(self._value(next(self._events), label, depth), place=key.place)
        return _merged(entries)


def _merged(entries: dict[str, YamlNode]) -> dict[str, YamlNode]:
    """Apply YAML's merge key: own entries win, then earlier bases."""
    merge = entries.pop("<<", None)
    if merge is None:
        return entries
    for base in merge.data if isinstance(merge.data, list) else [merge]:
        if not isinstance(base.data, dict):
            raise merge.fault("only mappings can be merged. Write <<: *anchor.")
        entries = base.data | entries
    return entries
