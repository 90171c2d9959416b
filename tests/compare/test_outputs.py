"""Text and files, read and compared."""

import json
import struct

import numpy as np
import pytest

from bisector.model.output import Output
from bisector.outputs import Comparison
from bisector.runner.agent.outputs import MOST_VALUES, read_outputs


def text(content):
    return (Output(name="stdout", text=content),)


def first_difference(good, bad, **tolerance):
    comparison = Comparison([good], [[bad]], **tolerance)
    place = comparison.mismatch(bad)
    return place and (comparison.where(place, bad), comparison.show(place), comparison.show(place, bad))


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("loss 0.50 of 1e-3", "loss .5 of 0.001"),
        ("loss 0.5\n\nacc 1\n", "\x1b[1mloss\x1b[0m   0.5  \r\nacc 1"),
        ("nan inf -0.0", "NaN inf 0"),
        ("tensor([1.0000, 2.0000,\n        3.0000])", "tensor([1., 2., 3.])"),
        ("torch 2.5.1+cu124, CUDA version: 12.4", "torch 2.7.0.dev20250101+cpu, CUDA version: 12.6"),
        ("2025-01-01 10:00:01,5 took 0.2s, 31 it/s", "2025-03-09 11:20:09,7 took 1.5 s, 20.5 it/s"),
        ("step_time=0.2 elapsed: 4 [00:03]", "step_time=0.3 elapsed: 5 [01:04]"),
        ("<Net at 0x7f84bbf71a80> /tmp/a1/b", "<Net at 0x7f0000f71a10> /tmp/zz/b"),
        ("2.5.1 12.4\ncuda: 12.4 cudnn 90100", "2.7.0 12.6\ncuda: 12.6 cudnn 90501"),
        ("10%\r50%\rdone", "30%\rdone"),
        ("ok", "[Gloo] Rank 0 is connected to 1 peer ranks.\nok"),
    ],
)
def test_the_same_numbers_are_the_same_however_they_are_printed(good, bad):
    assert first_difference(text(good), text(bad)) is None


@pytest.mark.parametrize(
    ("good", "bad", "expected"),
    [
        ("a 1\nb 2\na 3", "a 1\nb 5\na 4", ("line 2", "b 2", "b 5")),
        ("loss=0.5 (2 s)", "loss=nan (2 s)", ("line 1", "loss=0.5 (2 s)", "loss=nan (2 s)")),
        ("mean 1 min 0", "mean 2 min 0", ("line 1", "mean 1 min 0", "mean 2 min 0")),
        ("x=-0.5", "x=0.5", ("line 1", "x=-0.5", "x=0.5")),
        ("tensor([[1.],\n  [2.]])", "tensor([[1.],\n  [3.]])", ("line 2", "[2.]])", "[3.]])")),
        ("close: True", "close: False", ("line 1", "close: True", "close: False")),
        ("torch.float32", "torch.float16", ("line 1", "torch.float32", "torch.float16")),
        ("3fa9c0de11", "3fa9c0de12", ("line 1", "3fa9c0de11", "3fa9c0de12")),
        ("", "mismatch", ("line 1", "nothing", "mismatch")),
        ("a 1\na 2", "a 1", ("line 1", "a 1 (2 such lines)", "a 1 (1 such line)")),
        ("weight\nbias", "bias\nweight", ("line 1", "weight (line 1)", "weight (line 2)")),
        ("loss 1", "A new notice\nloss 2", ("line 1", "loss 1", "loss 2")),
    ],
)
def test_the_first_difference_is_named(good, bad, expected):
    assert first_difference(text(good), text(bad)) == expected


def test_the_tolerances_add_up_as_in_allclose():
    assert first_difference(text("100"), text("101.5"), rtol=0.01, atol=0.6) is None
    assert first_difference(text("100"), text("101.5"), rtol=0.01, atol=0.4)
    assert first_difference(text("100"), text("inf"), rtol=1e9)


def test_a_number_beside_a_random_name_is_still_compared():
    good, bad = ([text(f"run {name} loss {loss}") for name in names] for names, loss in (("abc", 1), ("def", 2)))
    comparison = Comparison(good, [bad])
    assert comparison.mismatch(text("run z loss 2"))
    assert comparison.mismatch(text("run z loss 1")) is None


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *names: tuple(map(Output.model_validate, read_outputs(names)["outputs"]))


@pytest.mark.parametrize("dtype", ["f2", "<f4", ">f4", "f8", "i8", "u1"])
def test_npy_is_read_whatever_its_type_and_layout(read, dtype):
    values = np.arange(6).reshape(2, 3).astype(dtype)
    np.save("a.npy", values)
    good = read("a.npy")
    values[1, 0] = 9
    np.save("a.npy", np.asfortranarray(values))
    where, before, after = first_difference(good, read("a.npy"))
    assert (where, float(before), float(after)) == ("a.npy[1, 0]", 3, 9)


def test_tensors_go_by_name_and_a_new_shape_is_a_difference(read):
    np.savez("a.npz", x=np.ones(2), z=np.array(1 + 2j))
    good = read("a.npz")
    np.savez_compressed("a.npz", z=np.array(1 + 2j), x=np.ones(2))
    assert first_difference(good, read("a.npz")) is None
    np.savez("a.npz", x=np.ones((2, 1)), z=np.array(1 + 2j))
    assert first_difference(good, read("a.npz")) == ("x in a.npz", "float64[2]", "float64[2, 1]")
    np.savez("a.npz", x=np.ones(2), z=np.array(1 + 3j))
    assert first_difference(good, read("a.npz")) == ("z[1] in a.npz", "2.0", "3.0")


@pytest.mark.parametrize(
    ("dtype", "one", "minus_two"),
    [("BF16", b"\x80\x3f", b"\x00\xc0"), ("F16", b"\x00\x3c", b"\x00\xc0"), ("F8_E4M3", b"\x38", b"\xc0")],
)
def test_safetensors_of_small_types(read, tmp_path, dtype, one, minus_two):
    def saved(data):
        entries = {"__metadata__": {}, "w": {"dtype": dtype, "shape": [1], "data_offsets": [0, len(data)]}}
        header = json.dumps(entries).encode()
        (tmp_path / "m.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)
        return read("*.safetensors")

    assert first_difference(saved(one), saved(minus_two)) == ("w[0] in m.safetensors", "1", "-2")


def test_in_a_summarised_tensor_one_swap_shows_and_drift_within_the_tolerance_does_not(read):
    values = np.random.default_rng(0).normal(size=MOST_VALUES + 1)

    def saved(array):
        np.save("a.npy", array)
        return read("a.npy")

    good = saved(values)
    assert first_difference(good, saved(values * 1.0009), rtol=1e-3) is None
    values[[1001, 1002]] = values[[1002, 1001]]
    assert "block from element 1000 of a.npy" in first_difference(good, saved(values))[0]


@pytest.mark.parametrize("mask", [-np.inf, np.nan])
def test_masked_elements_do_not_hide_the_rest_of_a_summarised_tensor(read, mask):
    values = np.full(MOST_VALUES + 1, mask)
    values[::2] = 1.0
    np.save("a.npy", values)
    good = read("a.npy")
    for at, value in ((1002, 0.5), (1001, 1.0), (1002, mask)):
        np.save("a.npy", np.where(np.arange(values.size) == at, value, values))
        assert first_difference(good, read("a.npy"))


def test_a_text_file_is_the_same_as_windows_saves_it(read, tmp_path):
    (tmp_path / "a.csv").write_bytes(b"step,loss\n1,0.5\n")
    good = read("a.csv")
    (tmp_path / "a.csv").write_bytes(b"\xef\xbb\xbfstep,loss\r\n1,0.50\r\n")
    assert first_difference(good, read("a.csv")) is None


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.safetensors"])
def test_a_damaged_file_is_named(read, tmp_path, name):
    (tmp_path / name).write_bytes(b"not what its name says")
    assert read_outputs([name])["trouble"].startswith(f"{name} cannot be read: ")
