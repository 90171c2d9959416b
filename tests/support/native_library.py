"""A small library with a real C extension, and a PEP 517 backend of its own that compiles what has changed."""

import subprocess
import sysconfig

from tests.support.library import Library, area

MODULE = """
#define Py_LIMITED_API 0x03080000
#include <Python.h>
int corners(void);
static PyObject *call(PyObject *self, PyObject *none) { return PyLong_FromLong(corners()); }
static PyMethodDef methods[] = {{"corners", call, METH_NOARGS, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_kernel", NULL, -1, methods};
PyMODINIT_FUNC PyInit__kernel(void) { return PyModule_Create(&module); }
"""
BACKEND = """
import glob, os, pathlib, subprocess, sysconfig, time, zipfile

def get_requires_for_build_wheel(config_settings=None):
    return ["packaging"]

def build_wheel(out, config_settings=None, metadata_directory=None):
    import numpy, packaging, torch
    sha = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], text=True).strip()
    os.makedirs("build", exist_ok=True)
    print(sha, torch.__version__, file=open("build/builds", "a"), flush=True)
    while os.path.exists(os.environ.get("WAIT_WHILE", "")):
        time.sleep(0.05)
    objects = []
    for source in glob.glob("csrc/**/*.c", recursive=True):
        objects.append(f"build/{os.path.basename(source)}.o")
        newest = max(map(os.path.getmtime, [source, *glob.glob("csrc/*.txt")]))
        if not os.path.exists(objects[-1]) or os.path.getmtime(objects[-1]) < newest:
            print(source, file=open("build/compiled", "a"), flush=True)
            flags = ["-fPIC", "-I" + sysconfig.get_path("include"), *os.environ.get("CFLAGS", "").split()]
            subprocess.run(["gcc", *flags, "-c", source, "-o", objects[-1]], check=True)
    subprocess.run(["gcc", "-shared", *objects, "-o", "build/kernel.so"], check=True)
    version = f"2.0a0+git{sha}"
    files = {path: pathlib.Path(path).read_bytes() for path in glob.glob("shapes/*.py")}
    files["shapes/_kernel.abi3.so"] = pathlib.Path("build/kernel.so").read_bytes()
    info = f"shapes-{version}.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\\nName: shapes\\nVersion: {version}\\nRequires-Dist: torch\\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: py3-none-any\\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\\n" for path in files)
    with zipfile.ZipFile(f"{out}/shapes-{version}-py3-none-any.whl", "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)
"""
PYPROJECT = '[build-system]\nrequires = ["numpy", "torch"]\nbuild-backend = "backend"\nbackend-path = ["tools"]\n'
CHECK = ("from shapes._kernel import corners", "if corners() < 3: raise ValueError('too few corners')")


def kernel(corners, remark=""):
    return f"int corners(void) {{ return {corners}; }} // {remark}\n"


class NativeLibrary(Library):
    def __init__(self, world):
        sources = {"csrc/module.c": MODULE, "csrc/kernel.c": kernel(4), "tools/backend.py": BACKEND}
        super().__init__(world, files={**sources, "pyproject.toml": PYPROJECT, **area(*CHECK)})
        self.corners = 4
        world.release("2.6.0")

    def native(self, corners=None, times=1):
        """Commits to the C code, which from now on returns this expression."""
        self.corners = corners or self.corners
        for _ in range(times):
            self.change("Rework the kernel", {"csrc/kernel.c": kernel(self.corners, self.landed)})
        return self.head

    def release(self, version, corners=None):
        """With `corners`, the published binary is not what the source says."""
        source, binary = self.world.root / "published.c", self.world.root / "published.so"
        source.write_text(MODULE + kernel(corners or self.corners))
        subprocess.run(
            ["gcc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", source, "-o", binary], check=True
        )
        recorded = f"version = {version!r}\ngit_version = {self.head!r}\n"
        return self.publish(version, {"shapes/_kernel.abi3.so": binary.read_bytes(), "shapes/version.py": recorded})

    def search(self, *arguments, **keys):
        return self.bisect(*arguments, good="1.0", bad="2.0", **keys)

    def journal(self, name):
        """What the backend has noted in the work tree."""
        files = self.world.home.glob(f"cache/sources/*/tree/build/{name}")
        return [line for file in files for line in file.read_text().splitlines()]
