"""A release may have a wheel for a Python on which `torch.compile` does not yet work."""

import re

from bisector.index.names import numbers
from bisector.model.build import Build
from bisector.model.observation import Observation

USES_DYNAMO = re.compile(rb"torch\.(compile|_dynamo|export)\b")
_FIRST_SERIES = {"3.11": (2, 1), "3.12": (2, 4), "3.13": (2, 6), "3.14": (2, 10)}
_REFUSAL = re.compile(r"(?:Dynamo|torch\.compile) is not supported on Python|not yet supported for torch\.compile")


def has_dynamo(build: Build) -> bool:
    return build.series >= _FIRST_SERIES.get(build.python, (0, 0))


def advice_on_dynamo(build: Build, observation: Observation) -> str | None:
    if not any(_REFUSAL.search(failure.message) for failure in observation.failures):
        return None
    older = f"3.{numbers(build.python)[1] - 1}"
    return f"{build.version} cannot use torch.compile on Python {build.python}. Pass --python {older}."
