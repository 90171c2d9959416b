"""JSON Schemas for editors. `python -m bisector.repro.schemas schemas` writes them."""

import json
import sys
from pathlib import Path

from bisector.repro.keys import ConfigKeys, ReproKeys


def write_schemas(folder: Path) -> None:
    for name, keys in (("repro.schema.json", ReproKeys), ("nightly.schema.json", ConfigKeys)):
        schema = {
            "$schema": "http://json-schema.org/draft-07/schema#",
            **keys.model_json_schema(ref_template="#/definitions/{model}"),
        }
        schema["definitions"] = schema.pop("$defs")  # the name in draft 7, which editors know best
        (folder / name).write_text(json.dumps(schema, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    write_schemas(Path(sys.argv[1]))
