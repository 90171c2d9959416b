"""A user's project: its files, and an environment that is only ever read."""

from pathlib import Path

import pip

from tests.support.commits import git

# A build backend that needs no other package. Like a real one, it writes a file into the source tree.
BACKEND = """
import os, zipfile

def build_editable(folder, config_settings=None, metadata_directory=None):
    open("src/shop/_version.py", "w").write("VERSION = '1.0'")
    files = {
        "shop.pth": os.path.abspath("src"),
        "shop-1.0.dist-info/METADATA": "Metadata-Version: 2.1\\nName: shop\\nVersion: 1.0\\n",
        "shop-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        "shop-1.0.dist-info/entry_points.txt": "[console_scripts]\\nshop-train = shop:main\\n",
        "shop-1.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(os.path.join(folder, "shop-1.0-py3-none-any.whl"), "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "shop-1.0-py3-none-any.whl"
"""


def write_project(folder, files, *, repository=True):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    if repository:
        git(folder, "init", "--quiet")
    return folder


def write_venv(folder, versions, python="3.11", entry_points=None):
    """Each package brings the module of its own name."""
    files = {"pyvenv.cfg": f"version = {python}.4\n"}
    for name, version in versions.items():
        module = name.replace("-", "_")
        info = f"lib/python{python}/site-packages/{module}-{version}.dist-info"
        files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        files[f"{info}/RECORD"] = f"{module}/__init__.py,,\n"
        files[f"{info}/entry_points.txt"] = (entry_points or {}).get(name, "")
    return write_project(folder, files, repository=False)


def publish_pip(world):
    """The real one, on the stand-in index."""
    folder = Path(pip.__file__).parent
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix not in (".pyc", ".exe"))
    world.package("pip", pip.__version__, {str(path.relative_to(folder.parent)): path.read_bytes() for path in paths})
