"""The functions, the lines and the commit between two minor releases, through the real command, on stand-in wheels."""

import subprocess
import zipfile

import pytest

from tests.support.commits import FAIL, NATIVE, Upstream, git

# Neither release's Python runs on the other's binaries.
INIT = """import pathlib
from torch.version import __version__
kernel = (pathlib.Path(__file__).parent / 'lib/libtorch_cpu.so').read_text()
assert kernel.startswith({abi!r}), 'undefined binding'
from torch.core import work
"""
SAVE = '''def work():
    prepare()
    return save({{"w": 1}})


def prepare():
    return {prepared}


def save(state):
    """{doc}"""
    size = {size}   # in bytes
    names = sorted(state)
    count = len(names)
    strict = {strict}
    if strict:
        raise RuntimeError('the storage is not resizable')
    return size, count


def idle():
    return {idle}
'''


def saving(**changes):
    values = {"prepared": 1, "doc": "Save.", "size": 1, "strict": False, "idle": 1} | changes
    return {"torch/core.py": SAVE.format(**values)}


def abi(name):
    return {"torch/__init__.py": INIT.format(abi=name), NATIVE: name}


def between(world, old, new, *arguments, **keys):
    upstream = Upstream(world, abi("one") | old)
    upstream.release("2.5.0")
    upstream.land("Everything", abi("two") | new)
    upstream.release("2.6.0")
    return bisect(upstream, *arguments, source="none", **keys)


def bisect(upstream, *arguments, **keys):
    return upstream.bisect("--nightly-index", "none", *arguments, **{"good": "2.5.0", "bad": "2.6.0", **keys})


def names(result):
    return sorted(each["name"] for each in result["cause"]["functions"])


def changed_lines(result):
    return [
        line for line in result["cause"]["diff"].splitlines() if line[:1] in "+-" and line[:3] not in ("+++", "---")
    ]


def test_gives_the_function_the_line_and_a_patch_that_mends_the_installed_build(world):
    new = saving(prepared=2, doc="Save it.", size=2, strict=True, idle=2)
    result = between(world, saving(), new, "--out", world.root / "out")
    assert result["cause"]["functions"] == [{"file": "torch/core.py", "name": "save"}]
    assert changed_lines(result) == ["-    strict = False", "+    strict = True"]
    assert result["message"].endswith("and the change is in `torch.core.save`.")
    assert not any("idle" in row["version"] for row in result["experiments"])

    site = world.root / "site"
    zipfile.ZipFile(next(world.release_dir.glob("torch-2.6.0*"))).extractall(site)
    variables = world.variables | {
        "PYTHONPATH": str(site),
        "PATH": f"{world.command[0].rpartition('/')[0]}:/usr/bin:/bin",
    }
    command = f"{result['cause']['workaround']['command']} && python ../repro.py"
    subprocess.run(command, shell=True, cwd=world.root / "out", env=variables, check=True)
    assert "size = 2   # in bytes" in (site / "torch/core.py").read_text()

    again = world.run(world.root / "repro.yaml", "--depth", "commit", "--nightly-index", "none")
    assert again.json["cause"] == result["cause"]
    assert all(row["cached"] for row in again.json["probes"] + again.json["experiments"])


def test_traced_runs_are_stored_and_are_no_verdicts(world):
    count = world.root / "count"
    script = (
        "import sys, torch\n"
        "is_traced = sys.gettrace() or (hasattr(sys, 'monitoring') and sys.monitoring.get_tool(4))\n"
        f"open({str(count)!r}, 'a').write('t' if is_traced else '.')\n"
        "try: torch.work()\n"
        "except RuntimeError:\n"
        "    if not is_traced: raise\n"
    )
    upstream = Upstream(world, abi("one") | saving())
    upstream.release("2.5.0")
    upstream.land("Everything", abi("two") | saving(strict=True))
    upstream.release("2.6.0")
    repro = world.repro(script, good="2.5.0", bad="2.6.0")
    for _ in range(2):
        result = world.run(repro, "--depth", "commit", "--nightly-index", "none").json
        assert names(result) == ["save"]
        assert {row["verdict"] for row in result["probes"] if row["version"] == "2.6.0"} == {"fail"}
        assert count.read_text().count("t") == 2
        assert count.read_text().count(".") == len(result["probes"] + result["experiments"])


ELSEWHERE = {
    "a thread": "import threading\n    t = threading.Thread(target=step); t.start(); t.join()",
    "a forked child": "if not os.fork():\n        step(); os._exit(0)\n    os.wait()",
    "a spawned child": "import subprocess, sys\n"
    "    subprocess.run([sys.executable, '-c', 'import torch.core as c; c.step()'])",
    "one rank": "os.environ['RANK'] == '1' and step()",
    "bytecode that is only read": "import dis\n"
    "    [open('flag', 'w') for i in dis.get_instructions(step.__code__) if i.argval == 'flag']",
}


@pytest.mark.parametrize("where", ELSEWHERE)
def test_sees_code_that_runs_elsewhere(world, where):
    def core(step):
        work = f"def work():\n    {ELSEWHERE[where]}\n    assert not os.path.exists('flag'), 'the flag was raised'\n"
        return {"torch/core.py": f"import os\n{work}def step():\n    {step}\n"}

    result = between(world, core("pass"), core("open('flag', 'w')"), **({"nproc": 2} if where == "one rank" else {}))
    assert names(result) == ["step"]
    assert {row["version"].partition(" on ")[0] for row in result["experiments"]} == {"old step", "new step"}


@pytest.mark.parametrize("end", ["os.kill(os.getpid(), 11)", "os._exit(7)", "time.sleep(600)"])
def test_a_crash_or_a_hang_keeps_its_trace(world, end):
    def core(wait, other):
        return {
            "torch/core.py": f"import os, time\ndef work():\n    other()\n    if wait(): {end}\n"
            + (f"def wait(): return {wait}\ndef other(): return {other}\n")
        }

    assert names(between(world, core(False, 1), core(True, 2), timeout="2s")) == ["wait"]


def test_a_fix_is_a_patch_for_the_older_build(world):
    result = between(world, saving(strict=True), saving(size=2), good="2.6.0", bad="2.5.0")
    assert changed_lines(result) == ["-    strict = True", "+    strict = False"]
    assert result["cause"]["workaround"]["version"] == "2.5.0"


def test_a_metric(world):
    def core(cost, other):
        work = "def work():\n    other()\n    print(f'REPRO_METRIC cost={cost()}')\n"
        return {"torch/core.py": f"{work}def cost(): return {cost}\ndef other(): return {other}\n"}

    assert names(between(world, core(10, 1), core(50, 2), metric="cost")) == ["cost"]


def test_a_table_that_is_filled_on_import(world):
    core = {"torch/core.py": f"from torch import config\ndef work():\n    if config.flags['strict']: {FAIL}\n"}
    old, new = ({"torch/config.py": f"level = {n}\nflags = {{'strict': {bool(n)}}}\n"} for n in (0, 1))
    assert between(world, core | old, new)["cause"]["functions"] == [{"file": "torch/config.py", "name": "flags"}]


def test_a_function_that_needs_the_other_binaries_is_dropped(world):
    def core(binding, strict):
        check = f"def check():\n    import torch\n    assert torch.kernel == {binding!r}, 'no such binding'\n"
        rest = "def work():\n    check()\n    assert not strict(), 'the check of storage failed'\n"
        return {"torch/core.py": f"{check}{rest}def strict(): return {strict}\n"}

    assert names(between(world, core("one", False), core("two", True))) == ["strict"]


def test_a_mixture_gets_what_it_lacks(world):
    old = "def work():\n    a, b = pair()\ndef pair():\n    return 1, 2\n"
    new = (
        "def work():\n    a, b, c = pair()\n    assert c == 0, 'the third is wrong'\ndef pair():\n    return 1, 2, 3\n"
    )
    assert names(between(world, {"torch/core.py": old}, {"torch/core.py": new})) == ["pair", "work"]


def test_a_file_that_moved(world):
    old = {"torch/core.py": "from torch.old import work\n", "torch/old.py": saving()["torch/core.py"]}
    new = {"torch/core.py": "from torch.new import work\n", "torch/new.py": saving(strict=True)["torch/core.py"]}
    result = between(world, old, new | {"torch/old.py": None})
    assert result["cause"]["functions"] == [{"file": "torch/new.py", "name": "save"}]


def test_a_whole_module_is_the_fallback(world):
    text = f"if {{}}:\n    def work(): pass\nelse:\n    def work(): {FAIL}\n"
    cause = between(world, {"torch/core.py": text.format(True)}, {"torch/core.py": text.format(False)})["cause"]
    assert (cause["kind"], cause["files"], cause["functions"]) == ("python", ["torch/core.py"], [])


def test_where_nothing_flips_the_changed_functions_are_shown_and_none_is_blamed(world):
    def core(number):
        work = f"def work():\n    import torch\n    prepare()\n    n = {number}\n    if torch.kernel == 'two': {FAIL}\n"
        return {"torch/core.py": f"{work}def prepare(): return {number}\ndef idle(): return {number}\n"}

    cause = between(world, core(1), core(2))["cause"]
    assert (cause["kind"], cause["functions"], cause["workaround"]) == ("unknown", [], None)
    assert [each["name"] for each in cause["changed_functions"]] == ["work", "prepare"]
    assert "-    n = 1\n+    n = 2" in cause["changed_functions"][0]["diff"]
    assert cause["release_notes_url"].endswith("/releases/tag/v2.6.0")
    assert cause["compare_url"] and cause["git_bisect"]


def test_a_broken_graft_whose_error_is_swallowed_is_not_blamed(world):
    def core(step):
        work = "def work():\n    try: is_ok = step() and torch.kernel == 'one'\n    except KeyError: is_ok = False\n"
        return {"torch/core.py": f"import torch\n{work}    if not is_ok: {FAIL}\ndef step(): return {step}\n"}

    cause = between(world, core("True"), core("{'two': True}[torch.kernel]"))["cause"]
    assert (cause["kind"], cause["functions"]) == ("unknown", [])


def test_a_dependency_that_is_never_imported_is_not_swapped(world):
    for name in ("kernels", "triton"):
        world.package(name, "1.0"), world.package(name, "2.0")
    work = f"import kernels\nif kernels.__version__ == '2.0': {FAIL}"
    world.release("2.5.0", work, requires=["kernels==1.0", "triton==1.0"])
    world.release("2.6.0", work, requires=["kernels==2.0", "triton==2.0"])
    result = world.run(world.repro(good="2.5.0", bad="2.6.0"), "--depth", "commit", "--nightly-index", "none").json
    assert result["cause"]["dependency"]["name"] == "kernels"
    assert not any("triton" in row["version"] for row in result["experiments"])


def release_from_a_branch(upstream, version, files):
    """As PyTorch does: the release has a commit that main lacks."""
    main, kept = upstream.head, upstream.files
    upstream.land("Pick for the release", files)
    git(upstream.folder, "update-ref", f"refs/heads/release-{version}", upstream.release(version))
    git(upstream.folder, "update-ref", "refs/heads/main", main)
    upstream.head, upstream.files = main, kept


def test_the_commit_is_found_among_those_that_touch_the_function(world):
    upstream = Upstream(world, abi("one") | saving())
    release_from_a_branch(upstream, "2.5.0", saving(size=5))
    first = upstream.land("Count more", saving(size=2))
    upstream.land("New bindings", abi("two"))
    upstream.land("Reword", saving(size=2, doc="Write."))
    guilty = upstream.land("Be strict", saving(size=2, doc="Write.", strict=True))
    upstream.routine(3)
    last = upstream.land("Count again", saving(size=3, doc="Write.", strict=True))
    upstream.land("Elsewhere", saving(size=3, doc="Write.", strict=True, idle=2))
    release_from_a_branch(upstream, "2.6.0", {"torch/picked.py": "A = 1\n"})
    result = bisect(upstream, source=upstream.url)
    assert (result["culprit"]["commit"], result["level"]) == (guilty, "commit")
    assert [each["commit"] for each in result["suspects"][:3]] == [guilty, first, last]
    assert changed_lines(result) == ["-    strict = False", "+    strict = True"]


def test_of_two_commits_that_broke_it_the_one_in_force_is_named(world):
    upstream = Upstream(world, abi("one") | saving())
    upstream.release("2.5.0")
    upstream.land("New bindings", abi("two"))
    strict = [True, True, True, True, False, True]
    commits = [upstream.land("Edit", saving(size=2 + at, strict=each)) for at, each in enumerate(strict)]
    upstream.release("2.6.0")
    assert bisect(upstream)["culprit"]["commit"] == commits[-1]


def test_a_change_that_both_branches_reverted_is_traced_to_its_second_landing(world):
    upstream = Upstream(world, abi("one") | saving(strict=True))
    release_from_a_branch(upstream, "2.5.0", saving())
    upstream.land("Revert the strictness", saving())
    upstream.land("New bindings", abi("two"))
    again = upstream.land("Be strict again", saving(strict=True))
    upstream.release("2.6.0")
    assert bisect(upstream)["culprit"]["commit"] == again


def test_a_cherry_pick_is_found_through_a_move(world):
    def moved(**changes):
        return {"torch/core.py": "from torch.io import save\n" + SAVE.partition("def save")[0].format(prepared=1)} | {
            "torch/io.py": "def save" + saving(**changes)["torch/core.py"].partition("def save")[2]
        }

    upstream = Upstream(world, abi("one") | saving())
    release_from_a_branch(upstream, "2.5.0", {"torch/picked.py": ""})
    upstream.land("Move save", moved())
    upstream.land("New bindings", abi("two"))
    picked = upstream.land("Be strict (#7)", moved(strict=True))
    upstream.release("2.6.0")
    result = bisect(upstream)
    assert result["culprit"]["commit"] == picked


def test_a_helper_that_went_wrong_later_is_not_blamed_on_its_caller(world):
    def core(body):
        return {"torch/core.py": f"def work():\n    helper()\ndef helper():\n    {body}\n"}

    upstream = Upstream(world, abi("one"))
    upstream.release("2.5.0")
    upstream.land("Use a helper", core("pass") | abi("two"))
    guilty = upstream.land("Check in the helper", core(FAIL))
    upstream.release("2.6.0")
    assert bisect(upstream)["culprit"]["commit"] == guilty


def test_an_early_version_of_a_new_module_does_not_break_the_newer_build(world):
    upstream = Upstream(world, abi("one") | {"torch/core.py": "def work():\n    pass\n"})
    upstream.release("2.5.0")
    tools = "import torch\nassert torch.kernel == 'two'\ndef early(): return 1\n"
    upstream.land("Add tools", abi("two") | {"torch/tools.py": tools})
    uses = f"from torch.tools import late\ndef work():\n    if late(): {FAIL}\n"
    guilty = upstream.land("Use them", {"torch/tools.py": tools + "def late(): return 1\n", "torch/core.py": uses})
    upstream.release("2.6.0")
    assert bisect(upstream)["culprit"]["commit"] == guilty


def test_a_flip_on_the_newer_build_alone_is_only_the_first_suspect(world):
    upstream = Upstream(world, abi("one") | {"torch/core.py": "def work():\n    pass\n"})
    upstream.release("2.5.0")
    call = f"def work():\n    import torch\n    if torch.kernel == 'two': {FAIL}\n"
    python = upstream.land("Use the kernel", {"torch/core.py": call})
    upstream.land("Vectorize", abi("two"))
    upstream.release("2.6.0")
    result = bisect(upstream)
    assert (result["culprit"], result["suspects"][0]["commit"]) == (None, python)
    assert "not in the older build" in result["cause"]["summary"]


def test_rule_10_a_later_change_to_what_importing_does_leaves_only_a_suspect(world):
    def config(value):
        return {"torch/config.py": f"import os\nos.environ['STRICT'] = {value!r}\n"}

    work = "import os, torch.config\ndef work():\n    {}\n"
    upstream = Upstream(world, abi("two") | config("") | {"torch/core.py": work.format("pass")})
    upstream.release("2.5.0")
    upstream.land("Add a switch", {"torch/core.py": work.format(f"if os.environ['STRICT']: {FAIL}")})
    upstream.land("Turn it on", config("1"))
    upstream.release("2.6.0")
    result = bisect(upstream)
    assert result["culprit"] is None and "a later commit to other code" in result["cause"]["summary"]


def test_code_that_tests_the_version_in_the_metadata_is_told_from_a_change_in_torch(world):
    source = "import torch, importlib.metadata as m\nassert m.version('torch') < '2.6', 'not supported'\n"
    upstream = Upstream(world, abi("one"))
    upstream.release("2.5.0")
    upstream.land("New bindings", abi("two"))
    upstream.release("2.6.0")
    repro = world.repro(source, good="2.5.0", bad="2.6.0")
    cause = world.run(repro, "--depth", "commit", "--nightly-index", "none").json["cause"]
    assert cause["kind"] == "unknown" and "some code tests the version" in cause["summary"]


def test_between_nightlies_the_culprit_is_narrowed_to_its_lines(world):
    upstream = Upstream(world, saving())
    upstream.nightly(1)
    guilty = upstream.land("Tidy and tighten", saving(prepared=2, size=2, strict=True))
    upstream.land("Elsewhere", saving(prepared=2, size=2, strict=True, idle=2))
    upstream.nightly(2)
    result = upstream.bisect()
    assert (result["culprit"]["commit"], names(result)) == (guilty, ["save"])
    assert changed_lines(result) == ["-    strict = False", "+    strict = True"]
    assert result["cause"]["workaround"]
