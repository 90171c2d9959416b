"""Find the Python in a report: fenced, bare, at a prompt, or after `python -c`."""

import ast
import re
import shlex
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bisector.draft.report import Block

_PROMPT = re.compile(r"\s*+(?:>>>|In \[\d*\]:)(?: |$)")
_MORE_PROMPT = re.compile(r"\s*+\.\.\.:?(?: |$)")
_GOES_ON = re.compile(r"(?:else|elif|except|finally)\b.*:|[)\]}]")
_HEADING = re.compile(r"(?i)#{2,4} (?:versions?$|environment$|error|expected|actual|work ?around|additional)")
_TRACEBACK = re.compile(r'Traceback \(most recent|File "[^"]{1,300}", line \d|^-+> \d+ ')
_PRINTED = re.compile(r"(?:tensor|array|torch\.Size|\w+Error|device)\(|[A-Z][a-z]+ \(")
_UNFINISHED = re.compile("never closed|unterminated triple|unexpected EOF|expected an indented block")
_NOT_PYTHON = frozenset({"c", "cpp", "c++", "cuda", "diff", "patch", "yaml", "json", "cmake", "dockerfile", "toml"})
_WORDS = (ast.In, ast.NotIn, ast.Is, ast.IsNot, ast.And, ast.Or)
_EFFORT = 12  # how often a block's text may be parsed, in all: this keeps the reading linear


@dataclass(frozen=True)
class Snippet:
    code: str
    fenced: bool
    lead_in: str = ""  # the line of prose before it
    typed: bool = False  # at a prompt, which shows each value


def parse(code: str) -> ast.Module | SyntaxError:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(code)
        except SyntaxError as error:
            return error
        except (ValueError, RecursionError, MemoryError):
            return SyntaxError("too complex")


def find_snippets(blocks: Sequence[Block]) -> tuple[list[Snippet], list[str]]:
    """The snippets, and the lines of prose that remain."""
    snippets: list[Snippet] = []
    prose: list[str] = []
    lead_in = ""
    for block in blocks:
        lines = _without_tracebacks(block.lines)
        # Whole code may hold a prompt or a command itself, in a string.
        is_whole = block.fenced and _is_code(parse(_without_magics(lines)))
        given = [] if is_whole else [Snippet(code, True, lead_in) for code in _one_liners(lines)]
        given += [] if is_whole else [Snippet(code, True, lead_in, typed=True) for code in _session(lines)]
        snippets += given
        if not block.fenced:
            bare, rest = _bare(lines)
            snippets += bare
            prose += rest
            lead_in = next((line for line in reversed(rest) if line.strip()), "")
        elif not given and block.language not in _NOT_PYTHON and (code := _fenced(lines)):
            snippets.append(Snippet(code, True, lead_in))
    return snippets, prose


def _without_tracebacks(lines: Sequence[str]) -> list[str]:
    """A traceback quotes lines of code that are not the repro."""
    kept, inside = [], False
    for line in lines:
        quoted = line.lstrip().startswith("#")
        inside = (not quoted and bool(_TRACEBACK.search(line))) or (inside and line.startswith((" ", "\t")))
        kept.append("(traceback" if inside else line)
    return kept


def _one_liners(lines: Sequence[str]) -> Iterator[str]:
    for match in re.finditer(r"""\bpython[\d.]* -c ("(?:[^"\\]|\\.)*+"|'[^']*+')""", "\n".join(lines)):
        if "torch" in match[1] and "collect_env" not in match[1] and not re.search(r"__version__\W*$", match[1]):
            yield textwrap.dedent(shlex.split(match[1])[0]).strip()


def _session(lines: Sequence[str]) -> Iterator[str]:
    typed, at_prompt = [], False
    for line in lines:
        prompt = _PROMPT.match(line) or (at_prompt and _MORE_PROMPT.match(line))
        at_prompt = bool(prompt)
        if prompt and not re.fullmatch(r"(exit|quit)(\(\))?", line[prompt.end() :].strip()):
            typed.append(line[prompt.end() :])
    code = _without_magics(typed)
    if _is_code(parse(code)):
        yield code


def _without_magics(lines: Sequence[str]) -> str:
    text = textwrap.dedent("\n".join(lines)).strip("\n")
    return re.sub(r"(?m)^(?=[!%]%?[a-z])", "# ", text)


def _fenced(lines: Sequence[str]) -> str | None:
    code = _without_magics(lines)
    if _is_code(parse(code)):
        return code
    # Code with its output or a shell line around it. What lies between two runs stays, so nothing is lost unseen.
    lines = code.split("\n")
    runs = list(_runs(lines))
    if not any(re.match(r"\s*(import|from) ", line) for start, end in runs for line in lines[start:end]):
        return None
    return textwrap.dedent("\n".join(lines[runs[0][0] : runs[-1][1]]))


def _bare(lines: Sequence[str]) -> tuple[list[Snippet], list[str]]:
    snippets: list[Snippet] = []
    prose: list[str] = []
    position = 0
    for start, end in _runs(lines):
        before = lines[position:start]
        prose += before
        lead_in = next((line for line in reversed(before) if line.strip()), "")
        snippets.append(Snippet(textwrap.dedent("\n".join(lines[start:end])), False, lead_in))
        position = end
    return snippets, [*prose, *lines[position:]]


def _runs(lines: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The ranges of lines that hold statements, with only comments and blank lines between them."""
    scanner = _Scanner(lines)
    start: int | None = None
    position = end = 0
    while position < len(lines):
        line = lines[position].strip()
        if not line or (line.startswith("#") and not _HEADING.match(line)):
            position += 1
        elif after := scanner.statement_end(position, in_run=start is not None):
            start = position if start is None else start
            position = end = after
        else:
            if start is not None:
                yield start, end
            start, position = None, position + 1
    if start is not None:
        yield start, end


class _Scanner:
    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self._budget = _EFFORT * sum(len(line) + 1 for line in lines) + 20_000

    def statement_end(self, start: int, *, in_run: bool) -> int | None:
        """The line after the statement that starts here, or None if this line starts none."""
        first = self._lines[start]
        indent = len(first) - len(first.lstrip())
        end = start + 1
        while self._budget > 0 and end <= len(self._lines):
            # The first line alone tells most prose from code, and cheaply.
            text = textwrap.dedent("\n".join(self._lines[start:end]))
            self._budget -= len(text) + end - start
            tree = parse(_completed(text))
            if isinstance(tree, IndentationError) and "unexpected indent" in tree.msg and (tree.lineno or 0) > 1:
                end = start + (tree.lineno or 0) - 1  # an indented line of prose follows the code
                continue
            if isinstance(tree, SyntaxError) and not _UNFINISHED.search(tree.msg):
                return None
            if isinstance(tree, ast.Module) and _completed(text) == text:
                docstring = in_run and text.startswith(('"""', "'''"))
                return end if docstring or (_is_code(tree) and not _PRINTED.match(text)) else None
            end = self._suite_end(end, indent)
        return None

    def _suite_end(self, position: int, indent: int) -> int:
        """Take one more line, and all that hangs on it."""
        end = position + 1
        for index in range(end, len(self._lines)):
            line = self._lines[index]
            text = line.lstrip()
            self._budget -= 1
            if text and (len(line) - len(text) > indent or _GOES_ON.match(text)):
                end = index + 1
            elif text and not text.startswith("#"):
                break
        return end


def _completed(text: str) -> str:
    """A decorator or a continued line is no error: give it something to stand on."""
    if text.endswith("\\"):
        return text + "\n("
    return (
        text + "\ndef _(): pass"
        if re.match(r"@[\w.]+(\(|$)", text) and not re.search(r"(?m)^(async|def|class) ", text)
        else text
    )


def _is_code(tree: ast.Module | SyntaxError) -> bool:
    """Much prose parses: "Versions", "OS: Linux", "it is slow". Code does something."""
    return isinstance(tree, ast.Module) and any(_acts(statement) for statement in tree.body)


def _acts(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.AnnAssign):
        return statement.value is not None
    if isinstance(statement, ast.Expr):
        if isinstance(statement.value, ast.Call) and isinstance(statement.value.func, ast.Name):
            return not _PRINTED.match(statement.value.func.id + "(")
        nodes = list(ast.walk(statement))
        wordy = isinstance(statement.value, ast.Compare | ast.BoolOp) and any(isinstance(n, _WORDS) for n in nodes)
        return not wordy and any(isinstance(n, ast.Call) and not isinstance(n.func, ast.Constant) for n in nodes)
    return True
