"""Apply a unified diff to files in memory, with git."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from bisector.git.command import Git
from bisector.model.cancel import Cancel

_RENAMED = re.compile(rb"^(?:rename|copy) from (.+)$", re.MULTILINE)


class Diff:
    """Any method raises RepositoryError if git refuses."""

    def __init__(self, text: bytes, cancel: Cancel, strip: int = 1) -> None:
        """`strip` is how many leading parts of its paths are dropped, as for `patch -p`."""
        self._text = text
        self._cancel = cancel
        self._strip = strip

    def paths(self) -> list[str]:
        with self._folder() as folder:
            rows = self._apply(folder, "--numstat", "-z").split(b"\0")[:-1]
        names = [*(row.split(b"\t", 2)[2] for row in rows), *_RENAMED.findall(self._text)]
        return list(dict.fromkeys(name.decode(errors="replace") for name in names))

    def applied(self, files: Mapping[str, bytes | None], *options: str) -> dict[str, bytes | None]:
        """These files afterwards. What it says of others is left out."""
        with self._folder() as folder:
            for path, content in files.items():
                if content is not None:
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    (folder / path).write_bytes(content)
            self._apply(folder, *options, *(f"--include={path}" for path in files))
            made = {path: folder / path for path in files}
            return {path: f.read_bytes() if f.is_file() and not f.is_symlink() else None for path, f in made.items()}

    def _apply(self, folder: Path, *options: str) -> bytes:
        command = ("-c", "core.autocrlf=false", "apply", "--whitespace=nowarn", f"-p{self._strip}")
        return Git(folder, self._cancel).run(*command, *options, str(folder.with_name("patch")))

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as root:
            Path(root, "patch").write_bytes(self._text)
            Path(root, "files").mkdir()
            yield Path(root, "files")
