"""Calling uv, and telling the machine's troubles from a build's."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from uv import find_uv_bin

from bisector.envs.interpreter import Interpreter
from bisector.envs.workspace import OWNER_VARIABLE
from bisector.index import pip_config
from bisector.machine import Platform
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UnreachableError, UnusableBuildError, says_disk_full
from bisector.model.redaction import without_credentials

# Of uv's own settings, only those on how to reach things pass: the others could change what is installed.
_PASSED = re.compile(
    r"PATH|HOME|TMPDIR|NETRC|XDG_\w+|SSL_\w+|(?i:\w+_proxy)|CC|CXX|LD_LIBRARY_PATH|SSH_AUTH_SOCK"
    r"|UV_(PYTHON_(INSTALL_\w+|DOWNLOADS)|HTTP_\w+|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|KEYRING_PROVIDER|OFFLINE)"
)
_NETWORK_TROUBLE = re.compile(
    r"error sending request|dns error|Connect\b|timed out|network timeout|connection (closed|reset|refused)"
    r"|server error \(5|\(429 |\(401 |invalid peer certificate|error (decoding|reading a) (response )?body"
    r"|Hash mismatch|Network connectivity is disabled|network was disabled",
    re.IGNORECASE,
)
_LOCAL_TROUBLE = re.compile(r"Permission denied|Read-only file system|Too many open files|Input/output error")
ROCM_SDK = re.compile(r"rocm(?![\w.-])", re.IGNORECASE)  # at the start of a requirement
_MANYLINUX_LEVELS = (40, 39, 38, 37, 36, 35, 34, 33, 32, 31, 28, 17)  # those that uv can be asked for


class Uv:
    def __init__(self, owner: str) -> None:
        self._owner = owner

    def run(self, arguments: Sequence[str], cache: Path, cancel: Cancel) -> str:
        """Return its output. A failure that is not the machine's raises UnusableBuildError."""
        argv = [find_uv_bin(), "--cache-dir", str(cache), "--no-config", "--color=never", *arguments]
        with subprocess.Popen(
            # No lower: it cannot be raised when the build is needed, and on a busy machine it would starve.
            ["nice", "-n", "4", *argv] if cancel.background else argv,
            env=self._variables(),
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            process_group=0,
        ) as process:
            try:
                with cancel.waking(lambda: _kill(process)):
                    output, errors = process.communicate()
            finally:
                _kill(process)
        cancel.check()
        if process.returncode:
            raise _explained(process.returncode, errors, cache)
        return output

    def _variables(self) -> dict[str, str]:
        variables = {name: value for name, value in os.environ.items() if _PASSED.fullmatch(name)}
        if bundle := pip_config.ca_bundle():
            variables["SSL_CERT_FILE"] = bundle
        return {**variables, OWNER_VARIABLE: self._owner}


def index_options(more: Sequence[str] = ()) -> str:
    """Lines for a requirements file that make uv look where pip would. A file keeps passwords out of `ps`."""
    links = [link for link in pip_config.find_links() if "://" in link or Path(link).is_dir()]
    lines = [f"--find-links {link if '://' in link else Path(link).resolve().as_uri()}" for link in links]
    if pip_config.no_index():
        lines.append("--no-index")
    else:
        lines.append(f"--index-url {pip_config.index_url()}")
        lines += [f"--extra-index-url {url}" for url in pip_config.extra_index_urls()]
    for source in more:
        if "://" in source:
            lines.append(f"--extra-index-url {source}")
        elif Path(source).is_dir():
            lines.append(f"--find-links {Path(source).as_uri()}")
    return "".join(line + "\n" for line in lines)


def install_command(prefix: Path, interpreter: Interpreter, *, with_rocm: bool = False) -> list[str]:
    options = ["--no-deps", "--link-mode=hardlink", "--quiet", "--prefix", str(prefix)]
    return ["pip", "install", *options, *target_options(interpreter, with_rocm=with_rocm)]


def takes_rocm(lines: Iterable[str], more_sources: Sequence[str]) -> bool:
    """Whether ROCm's SDK is to come from a variant's own index."""
    return any(re.search(r"/rocm[\d.]+$", source) for source in more_sources) and any(map(ROCM_SDK.match, lines))


def target_options(interpreter: Interpreter, *, with_rocm: bool = False) -> list[str]:
    """Aim uv at an interpreter. For a container's, nothing may be built: that would run package code here.

    ROCm's SDK is an sdist by design, and its names on the package index are strangers', so torch's comes first.
    """
    common = ["--index-strategy", *(["first-index", "--no-binary", "rocm"] if with_rocm else ["unsafe-best-match"])]
    if interpreter.image is None:
        return [*common, "--python", interpreter.path, "--only-binary", "numpy"]
    return [
        *common,
        *("--python", sys.executable, "--python-version", interpreter.full_version),
        *("--python-platform", _triple(interpreter.platform), "--only-binary", ":all:"),
    ]


def _triple(platform: Platform) -> str:
    level = next((level for level in _MANYLINUX_LEVELS if level <= platform.version[1]), _MANYLINUX_LEVELS[-1])
    return f"{platform.arch}-manylinux_2_{level}"


def _kill(process: "subprocess.Popen[str]") -> None:
    if process.returncode is None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)


def _explained(exit_code: int, errors: str, cache: Path) -> Exception:
    text = " ".join(re.sub(r"[\u00d7╰─▶├│]", " ", without_credentials(errors)).split())
    reason = text[max(text.find("error:"), 0) :].removeprefix("error: ")[:700]
    if says_disk_full(text) or "File too large" in text:
        return MachineError.disk_full(cache)
    if exit_code < 0 or _LOCAL_TROUBLE.search(text):
        return MachineError(f"uv was stopped by this machine: {reason or f'signal {-exit_code}'}. Fix that and rerun.")
    if _NETWORK_TROUBLE.search(text):
        return UnreachableError(
            f"Packages could not be fetched: {reason}. Check the network and pip's index settings, then run the "
            "command again."
        )
    return UnusableBuildError(reason)
