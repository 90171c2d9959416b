"""Take credentials and declared secrets out of whatever is stored, shown or sent."""

import base64
import json
import re
import shlex
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any, TypeVar, get_args
from urllib.parse import quote, quote_plus

from pydantic import BaseModel

Model = TypeVar("Model", bound=BaseModel)

_MASK = "***"
_IN_URL = r"""(?!://|["'],)"""  # neither the next URL nor the next string of a list
# A password may hold a slash, where the colon before it is not a port's. Either part may hold an @.
_USER_INFO = re.compile(rf"""(?<=://)(?:[^/\s:\["]*:(?!\d+[/"',])(?:{_IN_URL}\S)*?@)?(?:(?:{_IN_URL}[^/\s])*@)?""")
_TOKEN_PARAMETER = re.compile(
    r"((?:[?&]|&amp;)(?:[\w.-]{0,40}(?:token|secret|password|passwd|signature|credentials?|(?:api|access|[_-])key(?:id)?)"
    r"""|key|sig|auth|authorization|pass|pwd|jwt)=)[^&\s"'<>#)`]+""",
    re.IGNORECASE,
)
_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\u001b|\\033)\[[0-9;?]{0,64}[A-Za-z]")

# A short secret also occurs by chance. It is masked only as a word of its own, and never in a field that names a thing.
_SHORTEST, _LONG = 3, 8
_NAMING_FIELDS = frozenset(
    {
        "id",
        "version",
        "versions",
        "timeline",
        "untestable",
        "commit",
        "type",
        "runtime",
        "device",
        "variant",
        "python",
        "package",
    }
)


def without_user_info(text: str) -> str:
    """For a URL that is still to be requested, and so needs its query."""
    return _USER_INFO.sub("", text)


def without_credentials(text: str) -> str:
    """The text without the user and password of any URL in it, and with tokens in queries masked."""
    return _TOKEN_PARAMETER.sub(rf"\1{_MASK}", without_user_info(text))


class Redactor:
    """Masks the credentials in URLs, and each secret in the forms in which programs print it."""

    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {form for secret in secrets for part in _parts(secret) for form in _spellings(part)}
        longest_first = sorted(spellings, key=lambda form: (-len(form), form))
        self._long = [form for form in longest_first if len(form) >= _LONG]
        short = "|".join(re.escape(form) for form in longest_first if len(form) < _LONG)
        self._short = re.compile(rf"(?<!\w)(?<!\w[.+-])(?:{short})(?!\w|[.+-]\w)") if short else None

    def text(self, text: str) -> str:
        return self._redacted(text, is_name=False)

    def model(self, model: Model) -> Model:
        """A copy with every string redacted, keys too. The fixed values of a `Literal` or an enum stay."""
        changes = {}
        for name, field in type(model).model_fields.items():
            value = getattr(model, name)
            redacted = self._value(value, frozenset(_literals(field.annotation)), is_name=name in _NAMING_FIELDS)
            if redacted != value:
                changes[name] = redacted
        return model.model_copy(update=changes)

    def _value(self, value: Any, fixed: frozenset[str], *, is_name: bool) -> Any:
        def inner(item: Any) -> Any:
            return self._value(item, fixed, is_name=is_name)

        match value:
            case str() if value not in fixed and not isinstance(value, Enum):
                return self._redacted(value, is_name=is_name)
            case BaseModel():
                return self.model(value)
            case dict():
                return {inner(key): inner(item) for key, item in value.items()}
            case list() | tuple() | set() | frozenset():
                return type(value)(map(inner, value))
        return value

    def _redacted(self, text: str, *, is_name: bool) -> str:
        text = self._masked(text, is_name=is_name)
        # A text loses its colours only if they hide something.
        colourless = _COLOUR.sub("", text)
        if colourless != text and (masked := self._masked(colourless, is_name=is_name)) != colourless:
            return masked
        return text

    def _masked(self, text: str, *, is_name: bool) -> str:
        for form in self._long:
            text = text.replace(form, _MASK)
        if self._short and not is_name:
            text = self._short.sub(_MASK, text)
        return without_credentials(text)


def _parts(secret: str) -> set[str]:
    """A key of several lines may be printed with a prefix before each."""
    if len(secret.strip()) < _SHORTEST:
        return set()
    return {secret.strip(), *(line for line in map(str.strip, secret.splitlines()) if len(line) >= _LONG)}


def _spellings(secret: str) -> set[str]:
    # Twice, for JSON inside a repr and the like.
    return {twice for once in _escaped(secret) for twice in _escaped(once)} | set(_in_base64(secret))


def _escaped(text: str) -> set[str]:
    data = text.encode(errors="surrogateescape")
    return {
        text,
        repr(text)[1:-1],
        repr(text + '"')[1:-2],  # beside a double quote, a single one is escaped
        ascii(text)[1:-1],
        repr(data)[2:-1],
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
        json.dumps(text)[1:-1].replace("/", r"\/"),
        quote(data),
        quote(data, safe=""),
        quote_plus(data),
        shlex.quote(text + " ")[1:-2],
        text.replace("'", r"'\''"),  # bash -x
        re.sub(r"[^\w@%+=:./-]", r"\\\g<0>", text),  # printf %q
    }


def _in_base64(secret: str) -> Iterator[str]:
    data = secret.encode(errors="surrogateescape")
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        # Inside longer data, such as "user:secret", it starts at any of three offsets and its edges blend in.
        for offset, start in enumerate((0, 2, 3)):
            inside = encode(bytes(offset) + data).decode()[start : (offset + len(data)) * 4 // 3]
            if len(inside) >= _LONG:
                yield inside


def _literals(annotation: object) -> Iterator[str]:
    for argument in get_args(annotation):
        yield from [argument] if isinstance(argument, str) else _literals(argument)
