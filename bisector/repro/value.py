"""What the user wrote, with the place where it was written."""

from collections.abc import Mapping
from dataclasses import dataclass

from bisector.model.errors import UsageError


@dataclass(frozen=True)
class Value:
    """Scalars stay text until their key says what they are, so 2.10 never becomes 2.1."""

    data: "str | list[Value] | dict[str, Value]"
    place: str  # "repro.yaml:3", or a flag
    key: str = ""  # the key that it stands under
    is_null: bool = False

    def fault(self, message: str) -> UsageError:
        return UsageError(": ".join(part for part in (self.place, self.key, message) if part))

    def child(self, key: str) -> "Value":
        """The entry under `key`, or this value where there is none: the best place to point at."""
        return self.data.get(key, self) if isinstance(self.data, dict) else self

    @staticmethod
    def from_flag(flag: str, given: object) -> "Value":
        if isinstance(given, list | tuple):
            return Value([Value.from_flag(flag, item) for item in given], flag)
        if isinstance(given, Mapping):
            return Value({str(key): Value.from_flag(flag, item) for key, item in given.items()}, flag)
        return Value(str(given), flag, is_null=given is None)


def quoted(text: str) -> str:
    """User text for a message: short, and with no control characters."""
    return repr(text if len(text) <= 80 else text[:79] + "…")
