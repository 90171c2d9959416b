"""Call one hook of a project's PEP 517 backend, in the project's folder. Standard library only."""

import functools
import importlib
import json
import sys
from pathlib import Path


def main(hook: str, out: str, name: str, *backend_path: str) -> None:
    sys.path[:1] = [str(Path(each).resolve()) for each in backend_path]  # in place of this script's folder
    module, _, attributes = name.partition(":")
    backend = functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    if hook == "requires":
        more: object = getattr(backend, "get_requires_for_build_wheel", list)()
        Path(out, "requires.json").write_text(json.dumps(more))
    else:
        backend.build_wheel(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
