"""Find the PyTorch build that changed a behaviour: `bisector.run("repro.yaml")` returns a `Result`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bisector.api import run
    from bisector.model.errors import UsageError
    from bisector.model.result import Result
else:

    def __getattr__(name: str) -> object:
        # On first use, so that the command starts quickly.
        if name not in __all__:
            raise AttributeError(f"module 'bisector' has no attribute {name!r}")
        module = {"run": "api", "Result": "model.result"}.get(name, "model.errors")
        return getattr(importlib.import_module(f"bisector.{module}"), name)


__all__ = ["Result", "UsageError", "run"]
