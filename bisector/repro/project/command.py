"""A command as the user types it in their project, turned into the keys of a repro."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from bisector.model.errors import UsageError
from bisector.repro.encoding import read_text
from bisector.repro.files import anchored, exists, find_shipped, repro_in, suggestion
from bisector.repro.project import is_project
from bisector.repro.stages import never_run
from bisector.repro.values import quoted

_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
# Each of these would start the user's own torch.
_OWN_ENVIRONMENT = re.compile(
    r"(?<![\w./-])(?:(?:uv|poetry|pdm|pipenv|hatch|rye|pixi|conda|(?:micro)?mamba) run"
    r"(?: (?:--(?:extra|group|with|python|name|prefix)|-[np]) \S+| -\S+)* "
    r"|(?:source|\.) \S*bin/activate *(?:&&|;) *)"
)
_RANKS = re.compile(r"--(?:nproc[-_]per[-_]node|num[-_]processes|num_gpus)[= ](\d+)")
_SECRET_NAME = r"(?:[A-Z0-9_]+_)?(?:TOKEN|SECRET|PASSWORD|(?:API|ACCESS|SECRET|PRIVATE)_?KEY)"
_SHORTEST_SECRET = 8


def find_root(folder: Path) -> Path:
    """The project that holds this folder, as far up as its repository goes. Without one, the folder itself."""
    top = next((each for each in (folder, *folder.parents) if exists(each / ".git")), None)
    above = [each for each in (folder, *folder.parents) if each.is_relative_to(top or folder) and each != Path.home()]
    return next(filter(is_project, above), folder)


def implied_command(source: str) -> list[str] | None:
    """What stands where a repro is expected may be a command in quotes, a test, or a folder of tests."""
    path = anchored(source, Path.cwd())
    if not exists(path):
        program = source.partition(" ")[0]
        is_line = " " in source.strip() and not source.endswith((".yaml", ".yml"))
        is_line = is_line and (not source.endswith(".py") or bool(re.search(r"=|python|pytest|run$|^uv$|sh$", program)))
        return [source] if is_line or ".py::" in source or source == "pytest" else None
    root = find_root(Path.cwd())
    if path.is_dir():
        has_tests = any(True for pattern in ("test_*.py", "*_test.py", "test*/") for _ in path.glob(pattern))
        is_own = path.is_relative_to(root) and not (repro_in(path) or find_shipped(source))
        return ["pytest", *[source] * (path != Path.cwd())] if is_own and (has_tests or is_project(path)) else None
    is_test = path.suffix == ".py" and is_project(root) and path.is_relative_to(root)
    return ["pytest", source] if is_test and never_run(read_text(path, 2**26)) == "tests" else None


def command_keys(words: Sequence[str], root: Path, start: Path) -> dict[str, object]:
    """`start` is the folder in which it was typed. A single word may be a whole shell line."""
    first, *rest = words
    if re.match(r"[^\s=]+\.py::", first) or (first.endswith(".py") and exists(start / first)):
        is_test = "::" in first or never_run(read_text(start / first, 2**26)) == "tests"
        words = ["pytest" if is_test else "python", first, *rest]
    line = " ".join(_quoted(_relative(word, root, start)) for word in words) if words[1:] else words[0].strip()
    if not line:
        raise UsageError("The command after -- is empty. Write it like: -- pytest tests/test_train.py")
    line = re.sub(r"[^\s'\";&|=]*/bin/(?=[\w.-]+)", lambda found: _from_path(found[0], line, start), line)
    line = _OWN_ENVIRONMENT.sub("", line)
    for test in re.findall(r"([^\s'\"=]+\.py)::", line) if "cd " not in line else ():
        if not exists(path := start / test):
            raise UsageError(f"The test file {quoted(test)} does not exist in {start}.{suggestion(path)}")
    if start != root:
        line = f"cd {shlex.quote(str(start.relative_to(root)))} && {line}"
    line, secrets = _without_secrets(line)
    ranks = _RANKS.search(line)
    keys = {"project": os.path.relpath(root, start), "command": line} | ({"secrets": secrets} if secrets else {})
    return keys | ({"nproc": int(ranks[1])} if ranks and int(ranks[1]) > 1 else {})


def named_paths(command: str, root: Path) -> list[Path]:
    """What a shell line names in the project's folder, whether or not git ignores it."""
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    start = root / words[1] if words[:1] == ["cd"] and len(words) > 1 else root
    paths = (Path(os.path.normpath(start / word.partition("::")[0].rpartition("=")[2])) for word in words)
    return [
        path for path in dict.fromkeys(paths) if path not in (root, start) and root in path.parents and exists(path)
    ]


def _without_secrets(line: str) -> tuple[str, list[str]]:
    """Reports show the command. So a key in it is taken from the host's variable, whose name is returned too."""
    names = []
    for name, value in sorted(os.environ.items()):
        if re.fullmatch(_SECRET_NAME, name) and len(value) >= _SHORTEST_SECRET:
            line, *rest = re.split(rf"(?<![\w./-]){re.escape(value)}(?![\w./-])", line)
            for after in rest:
                is_quoted = line.replace("'\"'\"'", "").count("'") % 2
                line += (f"'\"${{{name}}}\"'" if is_quoted else f"${{{name}}}") + after
            names += [name] * bool(re.search(rf"\$\{{?{name}\b", line))
    if typed := re.search(rf"(?<![\w-])({_SECRET_NAME})=['\"]?[\w.+/-]{{{_SHORTEST_SECRET}}}", line):
        raise UsageError(
            f"The value of {typed[1]} would be shown in the report. Run `export {typed[1]}=...` first, and write "
            f"{typed[1]}=${typed[1]} before the command: then it is masked."
        )
    return line, names


def _quoted(word: str) -> str:
    assignment = _ASSIGNMENT.fullmatch(word)
    return f"{assignment[1]}={shlex.quote(assignment[2])}" if assignment else shlex.quote(word)


def _relative(word: str, root: Path, start: Path) -> str:
    """The command runs in a copy of the project, so a path into it must not be absolute."""
    option, equals, value = word.rpartition("=") if re.match(r"[\w-]+=/", word) else ("", "", word)
    return option + equals + os.path.relpath(value, start) if Path(value).is_relative_to(root) else word


def _from_path(folder: str, line: str, start: Path) -> str:
    """A program of the user's environment is taken from the build's."""
    home = anchored(folder, start).parent
    is_environment = exists(home / "pyvenv.cfg") or exists(home / "conda-meta")
    return "" if is_environment and f"{folder}activate" not in line else folder
