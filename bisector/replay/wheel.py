"""The real wheel, and the nightlies that are made of it."""

import base64
import csv
import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename

from bisector.model.errors import UsageError
from bisector.replay import bug
from bisector.replay.archive import MOST_BYTES, MOST_MEMBERS, Archive, Member

KNOWN_TO_FIT = "2.13.0"
_VERSION_FILE = "torch/version.py"
_GENERATED = (_VERSION_FILE, "torch/testing/_internal/generated/annotated_fn_args.py")
# A nightly's triton comes from the nightly index alone, and the replay's has none.
_TRITON = re.compile(r"^Requires-Dist: (pytorch[-_])?triton\b.*\n", re.MULTILINE | re.IGNORECASE)

Digest = tuple[str, str]  # the hash and size columns of RECORD


@dataclass(frozen=True)
class SourceWheel:
    path: Path
    stem: str  # "torch-2.13.0+cpu", which begins the names of its dist-info and data folders
    members: dict[str, Member]
    digests: dict[str, Digest]
    python: dict[str, str]  # what a repository would hold of torch/
    version_file: str
    metadata_file: str

    @classmethod
    def read(cls, path: Path) -> "SourceWheel":
        try:
            if parse_wheel_filename(path.name)[0] != "torch":
                raise ValueError("it holds another package")
            with path.open("rb") as file, zipfile.ZipFile(file) as zipped:
                members = {info.filename: Member.found_in(file, info) for info in zipped.infolist()}
                wheel = cls._parse(path, zipped, members)
        except (OSError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise _refusal(path, f"it cannot be read as a wheel of torch ({error})") from None
        if path.stat().st_size > MOST_BYTES or len(members) > MOST_MEMBERS:
            raise _refusal(path, "it is too large")
        if unfit := bug.unfit_file(wheel.python):
            raise _refusal(path, f"its {unfit} lacks the line that is edited to put the bug back")
        return wheel

    @classmethod
    def _parse(cls, path: Path, zipped: zipfile.ZipFile, members: dict[str, Member]) -> "SourceWheel":
        def text(name: str) -> str:
            return zipped.read(name).decode(errors="surrogateescape")

        stems = [match[1] for name in members if (match := re.fullmatch(r"([^/]+)\.dist-info/METADATA", name))]
        if len(stems) != 1:
            raise ValueError("it needs exactly one dist-info folder")
        record = f"{stems[0]}.dist-info/RECORD"
        listed = {row[0]: (row[1], row[2]) for row in csv.reader(text(record).splitlines()) if row[2:] and row[1]}
        files = {name: member for name, member in members.items() if name != record and not name.endswith("/")}
        sources = [name for name in files if re.fullmatch(r"torch/.*\.py", name) and name not in _GENERATED]
        return cls(
            path=path,
            stem=stems[0],
            members=files,
            digests={name: listed.get(name) or _digest(zipped.read(name)) for name in files},
            python={name: text(name) for name in sources},
            version_file=text(_VERSION_FILE),
            metadata_file=text(f"{stems[0]}.dist-info/METADATA"),
        )

    def filename(self, version: str) -> str:
        return f"torch-{version}-{self.path.name.split('-', 2)[2]}"

    def metadata(self, version: str) -> str:
        return re.sub(r"(?m)^Version: .*", f"Version: {version}", _TRITON.sub("", self.metadata_file), count=1)

    def remake(self, version: str, git_version: str, files: Mapping[str, str | None]) -> Archive:
        """This wheel under another version, with `files` replaced, added or (for None) left out."""
        stamped = _assign(_assign(self.version_file, "__version__", version), "git_version", git_version)
        texts = {**files, _VERSION_FILE: stamped, f"{self.stem}.dist-info/METADATA": self.metadata(version)}
        entries = {name: (member, self.digests[name]) for name, member in self.members.items() if name not in texts}
        for name, text in texts.items():
            if text is not None:
                content = text.encode(errors="surrogateescape")
                entries[name] = Member.new(name, content), _digest(content)
        for name in [name for name in entries if name.startswith(f"{self.stem}.")]:
            member, digest = entries.pop(name)
            renamed = f"torch-{version}{name.removeprefix(self.stem)}"
            entries[renamed] = member._replace(name=renamed), digest
        record = _record(f"torch-{version}.dist-info/RECORD", {name: entry[1] for name, entry in entries.items()})
        return Archive.of(self.path, [*(member for member, _ in entries.values()), record])


def _assign(source: str, variable: str, value: str) -> str:
    line = f"{variable} = '{value}'"
    changed, count = re.subn(rf"(?m)^{variable}\b.*", line, source)
    return changed if count else f"{source}\n{line}\n"


def _digest(content: bytes) -> Digest:
    encoded = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
    return f"sha256={encoded.decode()}", str(len(content))


def _record(name: str, digests: Mapping[str, Digest]) -> Member:
    table = io.StringIO()
    rows = [(path, *digest) for path, digest in digests.items()]
    csv.writer(table, lineterminator="\n").writerows([*rows, (name, "", "")])
    return Member.new(name, table.getvalue().encode())


def _refusal(path: Path, reason: str) -> UsageError:
    return UsageError(
        f"No replay can be made of {path}: {reason}. "
        f"Give --wheel the CPU wheel of torch {KNOWN_TO_FIT}, or leave it out to have that one downloaded."
    )
