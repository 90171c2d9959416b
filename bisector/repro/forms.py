"""The shapes that a value may take. Each one both reads values and describes itself as JSON Schema."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bisector.repro.scalars import bare
from bisector.repro.value import Value, quoted

Schema = dict[str, Any]
SCALAR: Schema = {"type": ["string", "number", "boolean"]}
STRING: Schema = {"type": "string"}


@dataclass(frozen=True)
class Form:
    read: Callable[[Value], Any]
    schema: Schema

    def then(self, convert: Callable[[Any], Any]) -> "Form":
        return Form(lambda value: _converted(value, convert, self.read(value)), self.schema)

    def placed(self) -> "Form":
        """Also give the `Value`, for checks that come later."""
        return Form(lambda value: (self.read(value), value), self.schema)


@dataclass(frozen=True)
class Key:
    form: Form
    help: str
    mistaken: str = ""  # the words that people write in its place
    required: bool = False


def _converted(value: Value, convert: Callable[[Any], Any], given: Any) -> Any:
    try:
        return convert(given)
    except ValueError as error:
        raise value.fault(str(error)) from None


def scalar(parse: Callable[[str], Any], schema: Schema = SCALAR) -> Form:
    def read(value: Value) -> str:
        if isinstance(value.data, list):
            raise value.fault("this takes one value, not a list. If the brackets are part of it, put it in quotes.")
        if isinstance(value.data, dict):
            raise value.fault("this takes one value, not keys. If it holds ': ' or braces, put it in quotes.")
        if re.search("[\0\ud800-\udfff]", value.data):
            raise value.fault("this holds a character that is not text. Remove it.")
        return value.data

    return Form(read, schema).then(parse)


def choice(*words: str, **synonyms: str) -> Form:
    meanings = {word: word for word in words} | synonyms

    def parse(text: str) -> str:
        word = bare(text).lower().replace("_", "-")
        if word not in meanings:
            raise ValueError(f"{quoted(text)} is unknown. Write one of: {', '.join(words)}.")
        return meanings[word]

    return scalar(parse, words_schema(list(meanings)))


def words_schema(words: Sequence[str]) -> Schema:
    """The `enum` gives completion in editors, and the pattern allows capitals."""
    spelled = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else c.replace("-", "[-_]") for c in word) for word in words)
    return {"anyOf": [{"enum": list(words)}, {"type": "string", "pattern": f"^({'|'.join(spelled)})$"}]}


def many(item: Form, split: Callable[[str], list[str]] | None = None) -> Form:
    """A list, or one item in its place. `split` cuts a single string into several."""

    def read(value: Value) -> tuple[Any, ...]:
        if isinstance(value.data, list):
            items = [entry for entry in value.data if not (entry.is_null and entry.data == "")]
        elif split and isinstance(value.data, str):
            items = [replace(value, data=part) for part in _converted(value, split, value.data)]
        else:
            items = [value]
        return tuple(item.read(entry) for entry in items)

    return Form(read, {"anyOf": [{"type": "array", "items": item.schema}, item.schema]})


def either(shape: type, special: Form, usual: Form) -> Form:
    """`special` for values of that shape (str, list or dict), and `usual` for the rest."""
    return Form(
        lambda value: (special if isinstance(value.data, shape) else usual).read(value),
        {"anyOf": [special.schema, usual.schema]},
    )


def record(keys: Mapping[str, Key]) -> Form:
    """A mapping with known keys, read into a dict. A key with no value is not given."""

    def read(value: Value) -> dict[str, Any]:
        if not isinstance(value.data, dict):
            raise value.fault(f"expected `key: value` entries such as `{next(iter(keys))}: ...`, colon and space.")
        for name, entry in value.data.items():
            if name not in keys:
                raise replace(entry, key=value.key).fault(_unknown_key(name, keys))
        found = {name: keys[name].form.read(entry) for name, entry in value.data.items() if not entry.is_null}
        for name, key in keys.items():
            if key.required and not found.get(name):
                raise value.fault(f"`{name}` is missing. Add it: {key.help}")
        return found

    properties = {
        name: {"description": key.help, "anyOf": [key.form.schema] + ([] if key.required else [{"type": "null"}])}
        for name, key in keys.items()
    }
    required = [name for name, key in keys.items() if key.required]
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return Form(read, schema | ({"required": required} if required else {}))


def _unknown_key(name: str, keys: Mapping[str, Key]) -> str:
    meant = {word: right for right, key in keys.items() for word in key.mistaken.split()} | {key: key for key in keys}
    word = name[:80].lower().replace("-", "_")
    close = difflib.get_close_matches(word, meant, n=1)
    nearest = meant[(close or difflib.get_close_matches(word, keys, n=1, cutoff=0))[0]]
    others = "" if close else f" The keys are: {', '.join(keys)}. Text that holds ': ' needs quotes."
    return f"unknown key {quoted(name)}. Did you mean {nearest!r}?{others}"
