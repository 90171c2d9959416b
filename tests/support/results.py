"""Results to render and post."""

import datetime as dt

from bisector.model.result import FunctionRef, Result

DIFF = """\
--- a/torch/nn/parameter.py
+++ b/torch/nn/parameter.py
@@ -58,3 +58,3 @@ class Parameter(torch.Tensor):
     def __reduce_ex__(self, proto):
-        state = None
+        state = torch._utils._get_obj_state(self)
"""
ERROR = "Trying to resize storage that is not resizable"
TRACEBACK = f"""\
Traceback (most recent call last):
  File "repro.py", line 31, in <module>
    torch.load(path)
  File "torch/_utils.py", line 148, in _rebuild_tensor
    return t.set_(storage, storage_offset, size, stride)
RuntimeError: {ERROR}
"""


def nightly(day, tag="cpu"):
    return f"2.0.0.dev202301{day}+{tag}"


def found(tag="cpu", **changes):
    """A regression between January 13 and 14, with every part filled in."""

    def build(day):
        version = nightly(day, tag)
        return {"version": version, "date": dt.date(2023, 1, day), "commit": str(day) * 20} | {
            "install": f"pip install torch=={version}"
        }

    def probe(number, day):
        failed = day >= 14
        return {
            "version": nightly(day, tag),
            "verdict": "fail" if failed else "pass",
            "seconds": 7.1,
            "cached": number == 0,
            "detail": f"RuntimeError: {ERROR}" if failed else None,
            "logs": {f"rank{rank}": f"logs/{number}/rank{rank}.log" for rank in (0, 1)},
        }

    fields = {
        "id": "run-1",
        "message": f"It passes on {nightly(13, tag)} and fails on {nightly(14, tag)}.",
        "notes": ["Chose Python 3.11, which covers the window."],
        "status": "found",
        "before": build(13),
        "after": build(14),
        "failure": {"kind": "exception", "type": "RuntimeError", "message": ERROR, "rank": 0, "traceback": TRACEBACK},
        "cause": {
            "kind": "python",
            "summary": "One commit's Python files flip the verdict on the same binaries.",
            "files": ["torch/nn/parameter.py"],
            "diff": DIFF,
            "compare_url": "https://git.example/compare/1313...1414",
            "changed_python": 12,
            "changed_native": ["torch/lib/libtorch_cpu.so"],
        },
        "culprit": {"commit": "ab" * 20, "title": "Pickle a parameter's attributes", "pr": 123},
        "machine": {
            "runtime": "local",
            "device": "cpu",
            "variant": "cpu",
            "python": "3.11",
            "collect_env": "OS: Linux",
        },
        "probes": [probe(number, day) for number, day in enumerate([11, 29, 20, 15, 13, 14, 13, 14, 13, 14, 13])],
        "timeline": [nightly(day, tag) for day in range(11, 30)],
        "newest": {"version": nightly(29, tag), "verdict": "fail"},
        "repro": {
            "name": "local_state_dict",
            "sources": {"repro.py": "import torch\n\ntorch.load(path)\n"},
            "commands": ["torchrun --nproc_per_node 2 repro.py"],
        },
        "command": "bisect run local_state_dict.yaml",
        "seconds": 83,
    }
    return Result.model_validate(fields | changes)


LONG_NAME = "fsdp2_mixed_precision_activation_checkpointing_resharding_after_forward"


def wordy(**changes):
    """With names, addresses and sentences as long as real ones."""
    result = found(tag="cu126", **changes)
    result.repro.name = LONG_NAME
    result.culprit.title = "Pickle a parameter's Python attributes, so that subclasses survive torch.save (#123)"
    result.culprit.url = f"https://git.example/pytorch/pytorch/commit/{result.culprit.commit}"
    result.cause.functions = [FunctionRef(file="torch/nn/parameter.py", name="Parameter.__reduce_ex__")]
    old, new = result.before.version, result.after.version
    result.cause.summary = (
        f"With the Python of commit {result.culprit.commit[:12]} the repro behaves as on {new}, and with its parent's "
        f"as on {old}, both on the binaries of {old}."
    )
    for build in (result.before, result.after):
        index = "https://wheels.example/whl/nightly/cu126"
        build.install = f"pip install {index}/torch-{build.version}-cp311-cp311-linux_x86_64.whl --index-url {index}"
    return result


def saturated(text):
    """A result with `text` in every place that a log, an index, a commit or a repro file can reach."""
    failure = {"kind": "exception", "type": text, "message": text, "traceback": text, "related": [text]}
    build = {"version": text, "commit": text, "install": text}
    row = {"version": text, "verdict": "fail", "seconds": 1, "cached": False, "detail": text, "metric": 1}
    moved = {"name": text, "before": text, "after": None}
    cause = dict.fromkeys(("summary", "diff", "compare_url"), text)
    cause |= {key: [text] for key in ("files", "changed_native", "git_bisect")}
    return found(
        id=text,
        message=text,
        notes=[text, text],
        before=build,
        after=build,
        untestable=[text],
        failure=failure,
        cause=cause | {"kind": "native", "dependency": moved, "changed_dependencies": [moved]},
        culprit=None,
        suspects=[dict.fromkeys(("commit", "title", "author", "url", "why"), text)],
        machine=dict.fromkeys(("runtime", "device", "variant", "python", "image", "collect_env"), text),
        probes=[row | {"host": text, "logs": {text: "log.txt"}}, row],
        experiments=[row],
        obstacles=[{"versions": [text], "verdict": "unusable", "detail": text, "failure": failure}],
        timeline=[text],
        metric={"name": text, "worse": "higher", "before": 1, "after": 2},
        newest={"version": text, "verdict": "pass"},
        repro={"name": text, "description": text, "issue": text, "sources": {text: text}, "commands": [text]},
        command=text,
    )


def write_logs(result, folder):
    for row in result.probes:
        for name, path in row.logs.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(f"{name} began on {row.version}\n{TRACEBACK if row.verdict == 'fail' else ''}")
