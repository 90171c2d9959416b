"""Definitions, splicing and what a graft brings along."""

import subprocess
from textwrap import dedent

import pytest

from bisector.cause.diff import patch_file
from bisector.cause.grafts.companions import Companions
from bisector.cause.grafts.definitions import Address
from bisector.cause.grafts.graft import Grafter
from bisector.cause.grafts.hunks import Hunks
from bisector.cause.grafts.ranking import Ranking
from bisector.cause.grafts.sources import Sources, changed_in
from bisector.model.observation import Trace

A = "pkg/a.py"


def sources(text, **others):
    files = {"pkg/__init__.py": "", A: text, **{f"pkg/{name.replace('_', '.')}": each for name, each in others.items()}}
    return Sources({path: dedent(each).lstrip("\n").encode() for path, each in files.items()}.get)


def grafted(host, donor, *names):
    files = Grafter(host, donor, [A]).files(Address(A, name) for name in names)
    return {path: content.decode() for path, content in files.items()}


def test_docstrings_annotations_comments_and_layout_are_no_change():
    old = sources("def f(x, y=1):\n    z = x\n    return g(z, y)\ndef h(y=1): pass\n")
    new = sources(
        'def f(x: int,\n  y: int = 1) -> int:\n    """Doc."""\n'
        "    z: int = x  # z\n    return g(z, y,)\ndef h(y=2): pass\n"
    )
    assert changed_in(A, old, new) == [Address(A, "h")]


def test_a_graft_keeps_every_byte_of_both_files():
    host = Sources({A: b"# caf\xc3\xa9\r\ndef f():\r\n    return 1\r\n\x0c\r\nx = 1"}.get)
    donor = Sources({A: b"x = 2\n@wrap( 'a' )\ndef f():  # why\n    return  (2)"}.get)
    expected = b"# caf\xc3\xa9\r\n@wrap( 'a' )\ndef f():  # why\n    return  (2)\n\x0c\r\nx = 1"
    assert Grafter(host, donor).files([Address(A, "f")]) == {A: expected}


def test_a_definition_takes_the_depth_of_its_host_but_its_strings_do_not():
    host = sources("if not ok():\n    def f(): pass\nelse:\n    def f():\n        return 1\n")
    donor = sources("def f():\n    return '''a\nb'''\n")
    assert (
        grafted(host, donor, "f")[A]
        == "if not ok():\n    def f(): pass\nelse:\n    def f():\n        return '''a\nb'''\n"
    )


def test_an_elif_is_not_cut_out_of_its_statement():
    text = "if a:\n    def f(): pass\nelif b:\n    f = {}\n"
    host, donor = sources(text.format(1)), sources(text.format(2))
    assert Grafter(host, donor).files(changed_in(A, host, donor)) == {A: text.format(2).encode()}


def test_a_method_that_moved_down_from_a_base_is_not_grafted_as_a_removal():
    old = sources("class B(A):\n    def run(s): pass\nclass C(B):\n    x = 1\n")
    new = sources("class B(A):\n    y = 1\nclass C(B):\n    x = 1\n    def run(s): pass\n")
    ranking = Ranking((old, new), (Trace(), Trace(called=((A, 5),))), [], "")
    assert ranking.that_ran == []


def test_it_brings_the_names_imports_modules_and_data_that_the_host_lacks():
    host = sources("import os\n\ndef f(): pass\n", b_py="def old(): pass\n", t_jinja="old")
    donor = sources(
        """
        import os
        from typing import Any, Optional
        from . import b
        from .c import make
        TABLE = {}
        TABLE['a'] = 1
        UNUSED = 2

        def f(x: Optional[int]): return make(b.new(TABLE), 't.jinja')
        """,
        b_py="def old(): return 1\ndef new(x): pass\n",
        c_py="def make(*a): pass\n",
        t_jinja="new",
    )
    assert grafted(host, donor, "f") == {
        A: "import os\nfrom typing import Optional\nfrom . import b\nfrom .c import make\n"
        "TABLE = {}\nTABLE['a'] = 1\n\n"
        "def f(x: Optional[int]): return make(b.new(TABLE), 't.jinja')\n",
        "pkg/b.py": "def old(): pass\n\ndef new(x): pass\n",
        "pkg/c.py": "def make(*a): pass\n",
        "pkg/t.jinja": "new",
    }


def test_methods_are_added_to_their_class_and_an_override_is_removed():
    host = sources("class C(B):\n    def f(self): pass\n    def __eq__(self, o): pass\n")
    donor = sources("class C(B):\n    def f(self): self.g(h)\n    def g(self, x): pass\ndef h(): pass\n")
    assert grafted(host, donor, "C.f", "C.__eq__")[A] == (
        "class C(B):\n    def f(self): self.g(h)\n\n    def g(self, x): pass\n\ndef h(): pass\n"
    )


def test_annotations_that_were_never_evaluated_stay_so():
    donor = sources(
        "from __future__ import annotations\nif TYPE_CHECKING:\n    from x import T\ndef f(x: T): return 2\n"
    )
    names = {}
    exec(grafted(sources('"""Doc."""\ndef f(x): return 1\n'), donor, "f")[A], names)
    assert (names["f"](0), names["__doc__"]) == (2, "Doc.")


@pytest.mark.parametrize(
    ("old", "new", "together"),
    [
        ("def f(): g(1)\ndef g(a): pass", "def f(): g(1, b=2)\ndef g(a, b): pass", ["f", "g"]),
        (
            "class C:\n def __init__(s): s.a = 1\n def f(s): return s.a",
            "class C:\n def __init__(s): s.b = 1\n def f(s): return s.b",
            ["C.__init__", "C.f"],
        ),
        (
            "@dataclass\nclass C:\n a: int\ndef f(): C(1)",
            "@dataclass\nclass C:\n a: int\n b: int\ndef f(): C(1, 2)",
            ["C", "f"],
        ),
        (
            "lib.define('op(int a) -> ()')\n@impl('op')\ndef g(a): pass\ndef f(): ops.op(1)",
            "lib.define('op() -> ()')\n@impl('op')\ndef g(): pass\ndef f(): ops.op()",
            ["<module>", "f", "g"],
        ),
        (
            "class C(A):\n def __init__(s): super().__init__()",
            "class C(B):\n def __init__(s): super().__init__(1)",
            ["C", "C.__init__"],
        ),
    ],
)
def test_changes_that_belong_together_are_grouped_either_way(old, new, together):
    old, new = sources(f"{old}\ndef other(): return 1\n"), sources(f"{new}\ndef other(): return 2\n")
    for host, donor in ((old, new), (new, old)):
        companions = Companions(Grafter(host, donor), changed_in(A, host, donor))
        for address in (each for each in changed_in(A, host, donor) if each.name in together):
            assert sorted(each.name for each in companions.completed([address], ())) == together


def test_hunks_leave_out_what_has_no_effect_and_refuse_what_cannot_run():
    host = sources("def f(x):\n    'Old.'\n    a()\n    b()\n    c(x)\n")
    donor = sources("def f(x):\n    'New.'\n    a()\n    y = x\n    b()\n    c(y)\n")
    hunks = Hunks(Grafter(host, donor), [Address(A, "f")])
    assigns, reads = hunks.all
    assert hunks.files([assigns]) == {A: b"def f(x):\n    'Old.'\n    a()\n    y = x\n    b()\n    c(x)\n"}
    assert hunks.files([reads]) is None


def test_a_long_hunk_is_cut_into_its_statements():
    host = sources(
        "def f():\n    if a:\n        b()\n    elif c:\n        d()\n\n    e(\n        1,\n    )\n    end()\n"
    )
    donor = sources("def f():\n    x()\n    y()\n    end()\n")
    hunks = Hunks(Grafter(host, donor), [Address(A, "f")])
    branch, call, x, y = hunks.by_statement(*hunks.all)
    assert hunks.files([y, call, x, branch]) == {A: donor.read(A)}
    assert hunks.files([branch, y]) == {A: b"def f():\n    e(\n        1,\n    )\n    y()\n    end()\n"}


def test_the_traceback_and_the_words_of_the_report_come_first_and_missing_bindings_are_known():
    text = "def raises(): return {0}\ndef shard_weights(): return {0}\n"
    text += "def plain(): return _C.{1}()\ndef idle(): return {0}\n"
    sides = sources(text.format(1, "old")), sources(text.format(2, "new"))
    called = ((A, 1), (A, 2), (A, 3))
    traces = Trace(called=called, native_names={"old"}), Trace(called=called, native_names={"old", "new"})
    ranking = Ranking(sides, traces, [Address(A, "raises")], "a shard lost its weight")
    assert [each.name for each in ranking.that_ran] == ["raises", "shard_weights", "plain"]
    assert [ranking.needs_other_binaries(Address(A, "plain"), host) for host in (0, 1)] == [True, False]


def test_the_patch_file_applies_whatever_the_files_are_like(tmp_path):
    files = {
        "p/edited.py": (b"a\r\n\xff\nlast", b"a\r\nb\nlast\n"),
        "p/new/__init__.py": (None, b""),
        "p/new/more.py": (None, b"x"),
        "p/gone.py": (b"x\n", None),
        "p/__init__.py": (b"", None),
        "p/two words.json": (b"1\n", b"2\n"),
    }
    (tmp_path / "p").mkdir()
    for path, (old, _) in files.items():
        old is None or (tmp_path / path).write_bytes(old)
    subprocess.run(["patch", "-p1"], input=patch_file(files), cwd=tmp_path, check=True)
    found = {str(path.relative_to(tmp_path)): path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert found == {path: new for path, (_, new) in files.items() if new is not None}
