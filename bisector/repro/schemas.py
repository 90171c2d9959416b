"""JSON Schemas for editors. `python -m bisector.repro.schemas schemas` writes them."""

import json
import sys
from pathlib import Path

from bisector.repro.keys import CONFIG, REPRO

_FILES = {
    "repro.schema.json": ("torch-bisector repro", REPRO),
    "nightly.schema.json": ("torch-bisector nightly config", CONFIG),
}


def write_schemas(folder: Path) -> None:
    for name, (title, form) in _FILES.items():
        schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": title, **form.schema}
        (folder / name).write_text(json.dumps(schema, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    write_schemas(Path(sys.argv[1]))
