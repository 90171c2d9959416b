import pytest

from bisector.model.errors import UsageError
from bisector.repro.lock_files import read_packages

LINUX = {"python_version": "3.11", "python_full_version": "3.11.9", "sys_platform": "linux"}
FREEZE = """\
# made by pip-compile
--extra-index-url https://example.org/cpu
-e git+https://example.org/app.git@abc#egg=app
NumPy==2.2.6 ; python_version >= "3.10" \\
    --hash=sha256:aa \\
    --hash=sha256:bb
    # via torch
numpy==1.26.4 ; python_version < "3.10"
six @ file:///croot/six_1644875935023/work
torch==2.8.0+cpu  # for the laptop
colorama==0.4.6 ; sys_platform == "win32"
"""
UV = """\
version = 1
[[package]]
name = "app"
version = "0.1"
source = { editable = "." }
dependencies = [
  { name = "numpy", version = "1.26.4", marker = "python_full_version < '3.10'" },
  { name = "numpy", version = "2.2.6", marker = "python_full_version >= '3.10'" },
  { name = "torch" },
]
[[package]]
name = "numpy"
version = "1.26.4"
[[package]]
name = "numpy"
version = "2.2.6"
[[package]]
name = "torch"
version = "2.8.0+cpu"
source = { registry = "https://example.org/cpu" }
dependencies = [{ name = "colorama", marker = "sys_platform == 'win32'" }]
[[package]]
name = "colorama"
version = "0.4.6"
"""
PYLOCK = """\
lock-version = "1.0"
[[packages]]
name = "app"
directory = { path = ".", editable = true }
[[packages]]
name = "numpy"
version = "1.26.4"
marker = "python_version < '3.10'"
[[packages]]
name = "numpy"
version = "2.2.6"
marker = "python_version >= '3.10'"
[[packages]]
name = "torch"
version = "2.8.0+cpu"
[[packages]]
name = "sphinx"
version = "8"
marker = "'docs' in extras"
"""
POETRY = """\
[[package]]
name = "app"
version = "0.1"
source = { type = "directory", url = "../app" }
[[package]]
name = "numpy"
version = "1.26.4"
groups = ["main"]
markers = { main = "python_version < '3.10'" }
[[package]]
name = "numpy"
version = "2.2.6"
groups = ["main"]
markers = "python_version >= '3.10'"
[[package]]
name = "torch"
version = "2.8.0+cpu"
dependencies = { colorama = { version = "*", markers = "sys_platform == 'win32'" } }
[[package]]
name = "colorama"
version = "0.4.6"
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [FREEZE, UV, PYLOCK, POETRY], ids=["freeze", "uv", "pylock", "poetry"])
def test_each_form_gives_the_packages_for_this_python(tmp_path, text, encoding):
    (path := tmp_path / "saved").write_text(text, encoding=encoding, newline="\r\n")
    found = read_packages(path, LINUX)
    assert (found.versions, found.own) == ({"numpy": "2.2.6", "torch": "2.8.0+cpu"}, ["app"])
    assert found.loose == ({"six": "six"} if text is FREEZE else {})
    older = LINUX | {"python_version": "3.9", "python_full_version": "3.9.9"}
    assert read_packages(path, older).versions["numpy"] == "1.26.4"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "names no package"),
        ("numpy==1\nnumpy 2.2.6 py311_0", "saved:2"),
        ("numpy==1\nnumpy==2", "two versions of numpy"),
        (UV[:100], "is damaged"),
    ],
)
def test_a_wrong_file(tmp_path, text, words):
    (path := tmp_path / "saved").write_text(text)
    with pytest.raises(UsageError, match=words):
        read_packages(path, LINUX)


@pytest.mark.parametrize(
    "lines",
    [
        "-e git+https://me:secret@example.org/other.git@abc#egg=app",
        "# Editable install with no version control (app==0.1)\n-e /home/me/work",
        "-e file:///home/me/app",
        "git+ssh://git@example.org/team/app.git@abc",
        "./wheels/app-0.1-py3-none-any.whl",
    ],
)
def test_an_editable_project_is_named_and_an_option_loses_its_value(tmp_path, lines):
    (path := tmp_path / "saved").write_text(f"-ihttps://me:secret@example.org\n{lines}\nnumpy==1\n")
    found = read_packages(path, LINUX)
    assert (found.own, found.options) == (["app"], ["-i"])


UV_WITH_EXTRAS = """\
version = 1
[[package]]
name = "app"
source = { virtual = "." }
dependencies = [{ name = "numpy" }]
[package.optional-dependencies]
cpu = [{ name = "torch", version = "2.8.0+cpu" }]
cu126 = [{ name = "torch", version = "2.8.0+cu126" }]
[package.dev-dependencies]
docs = [{ name = "sphinx" }]
[[package]]
name = "torch"
version = "2.8.0+cpu"
dependencies = [{ name = "sympy", marker = "extra == 'extra-3-app-cpu'" }]
[[package]]
name = "torch"
version = "2.8.0+cu126"
[[package]]
name = "sympy"
version = "1"
[[package]]
name = "sphinx"
version = "8"
[[package]]
name = "numpy"
version = "2"
"""
PYLOCK_WITH_EXTRAS = """\
lock-version = "1.0"
extras = ["cpu"]
dependency-groups = ["docs"]
[[packages]]
name = "numpy"
version = "2"
[[packages]]
name = "torch"
version = "2.8.0"
marker = "'cpu' in extras"
[[packages]]
name = "sympy"
version = "1"
marker = "'cpu' in extras"
[[packages]]
name = "sphinx"
version = "8"
marker = "'docs' in dependency_groups"
"""
POETRY_WITH_EXTRAS = """\
[[package]]
name = "numpy"
version = "2"
[[package]]
name = "torch"
version = "2.8.0"
optional = true
groups = ["main"]
markers = "extra == 'cpu'"
dependencies = { SymPy = "*" }
[[package]]
name = "sympy"
version = "1"
optional = true
[[package]]
name = "sphinx"
version = "8"
optional = true
[extras]
cpu = ["torch"]
docs = ["sphinx"]
"""


@pytest.mark.parametrize(
    "text", [UV_WITH_EXTRAS, PYLOCK_WITH_EXTRAS, POETRY_WITH_EXTRAS], ids=["uv", "pylock", "poetry"]
)
def test_an_extra_is_taken_if_the_repro_mentions_what_it_brings(tmp_path, text):
    (path := tmp_path / "saved").write_text(text)
    assert read_packages(path, LINUX).versions == {"numpy": "2"}
    found = read_packages(path, LINUX, {"torch", "numpy"})
    assert (found.versions, found.extras) == ({"numpy": "2", "torch": "2.8.0", "sympy": "1"}, ["cpu"])
    assert read_packages(path, LINUX, {"sphinx"}).versions == {"numpy": "2", "sphinx": "8"}


def test_a_project_keeps_its_folder_within_a_repository(tmp_path):
    source = 'source = { git = "https://example.org/all.git?subdirectory=libs%2Fone&rev=main#abc" }'
    (path := tmp_path / "saved").write_text(f'version = 1\n[[package]]\nname = "one"\nversion = "1"\n{source}\n')
    assert read_packages(path, LINUX).versions == {"one": "git+https://example.org/all.git@abc#subdirectory=libs/one"}
