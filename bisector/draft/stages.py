"""A report that saves on one version and loads on another becomes two stages."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from bisector.draft.claims import Claim, named_in
from bisector.draft.model import Draft
from bisector.draft.script import LOADS, SAVES, names_in, with_usual_imports
from bisector.draft.snippets import Snippet, parse

_MAX_PIECES = 50


def add_stages(draft: Draft, snippets: Sequence[Snippet]) -> list[Claim]:
    """Returns what the two halves imply of the ends; nothing, if this is no such report."""
    pieces = [piece for snippet in snippets[:_MAX_PIECES] for piece in _cut_at_versions(snippet)][:_MAX_PIECES]
    saving = next((at for at, piece in enumerate(pieces) if SAVES.search(piece.code)), len(pieces))
    reader = next((piece for piece in pieces[saving + 1 :] if LOADS.search(piece.code)), None)
    if reader is None or SAVES.search(reader.code):
        return []
    written_on, read_on = named_in(pieces[saving].lead_in)[:1], named_in(reader.lead_in)[-1:]
    if not written_on or list(map(str, written_on)) == list(map(str, read_on)):
        return []
    earlier = [piece.code for piece in pieces[:saving]]
    draft.writer = _completed(pieces[saving].code, earlier)
    draft.script = _completed(reader.code, [*earlier, pieces[saving].code])
    stages = [{"script": "save.py", "torch": str(written_on[0])}, {"script": "repro.py"}]
    draft.guess("stages", stages, "the report saves on one version and loads on another")
    return [Claim(written_on[0], True, inferred=True), *(Claim(build, False, inferred=True) for build in read_on)]


def _cut_at_versions(snippet: Snippet) -> Iterator[Snippet]:
    """One block may hold both halves, each under a comment such as "# with torch 2.3"."""
    lines = snippet.code.split("\n")
    cuts = [at for at, line in enumerate(lines) if line.startswith("#") and named_in(line)]
    for start, end in pairwise(sorted({0, *cuts, len(lines)})):
        yield replace(
            snippet, code="\n".join(lines[start:end]), lead_in=lines[start] if start in cuts else snippet.lead_in
        )


def _completed(code: str, earlier: Sequence[str]) -> str:
    """With the imports and definitions that came before it. Unpickling needs a class that the code never names."""
    statements = [
        (node, ast.unparse(node))
        for piece in earlier
        if isinstance(tree := parse(piece), ast.Module)
        for node in tree.body
    ]
    for node, text in reversed(statements):
        names, defined = names_in(code), names_in(text).bound
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            defined = frozenset({node.name})
        is_class = isinstance(node, ast.ClassDef) and not defined & names.bound
        if is_class or (defined & names.undefined and not SAVES.search(text)):
            code = f"{text}\n{code}"
    return with_usual_imports(code)[0]
