import subprocess
import zipfile

import pytest

from bisector.replay.folder import Replay
from bisector.replay.plan import ReplayPlan
from bisector.replay.wheel import SourceWheel

INFO = "torch-2.13.0+cpu.dist-info"
# `import torch` prints whether this tiny torch has the bug.
TINY_TORCH = {
    "torch/__init__.py": (
        "from torch import _utils, serialization, version\n"
        "from torch.distributed.fsdp._state_dict_utils import hook\n"
        "from torch.nn.parameter import Parameter\n"
        "print('bug' if hook(Parameter(), 1).saved_state() else 'fine')\n"
    ),
    "torch/version.py": "__all__ = ['__version__']\n__version__ = '2.13.0+cpu'\ngit_version = 'Unknown'\n",
    "torch/_utils.py": "def _get_obj_state(obj):\n    return {'freed': 1}\n\n\ndef _rebuild_tensor():\n    pass\n",
    "torch/serialization.py": "def _load():\n    return 'é'\r\n",
    "torch/nn/parameter.py": (
        "import torch\n\n\nclass Parameter:\n    _shard_numel_padded = 0\n\n    def saved_state(self):\n"
        "        state = torch._utils._get_obj_state(self)\n        return state\n"
    ),
    "torch/distributed/fsdp/_state_dict_utils.py": (
        "def hook(flat_param, valid_data_size):\n    # The fix.\n"
        "    flat_param = flat_param[:valid_data_size].view(valid_data_size)\n    return flat_param\n"
    ),
    "torch/bin/tool": "#!/bin/sh\n",
    "torch/lib/libtorch.so": "native" * 1000,
    "torch-2.13.0+cpu.data/scripts/helper": "#!/bin/sh\n",
    f"{INFO}/METADATA": (
        "Metadata-Version: 2.1\nName: torch\nVersion: 2.13.0+cpu\nRequires-Dist: triton==3.7.0\n"
        'Requires-Dist: optree; extra == "optree"\nProvides-Extra: optree\n'
    ),
    f"{INFO}/WHEEL": "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    f"{INFO}/RECORD": "",
}


@pytest.fixture(scope="session")
def make_wheel(tmp_path_factory):
    def make(changes=None, name="torch-2.13.0+cpu-py3-none-any.whl"):
        path = tmp_path_factory.mktemp("wheel") / name
        with zipfile.ZipFile(path, "w") as wheel:
            for member, text in {**TINY_TORCH, **(changes or {})}.items():
                info = zipfile.ZipInfo(member)
                info.external_attr = (0o100755 if "/bin/" in member else 0o100644) << 16
                info.extra = b"\xfe\xca\x00\x00"  # copying must skip a header's extra fields
                if text is not None:
                    wheel.writestr(info, text, zipfile.ZIP_STORED if member.endswith(".so") else zipfile.ZIP_DEFLATED)
        return path

    return make


@pytest.fixture(scope="session")
def replay(make_wheel, tmp_path_factory):
    return Replay(SourceWheel.read(make_wheel()), ReplayPlan.of(), tmp_path_factory.mktemp("replay") / "pytorch")


@pytest.fixture
def git(replay):
    return lambda *arguments: subprocess.check_output(["git", "-C", replay.repository, *arguments])
