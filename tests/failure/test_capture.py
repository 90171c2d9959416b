import base64
import random
import re

import pytest

from bisector.failure import diagnose_run
from bisector.model.observation import RunOutput
from bisector.runner.agent.capture import AFTER_ERROR, BEFORE_ERROR, HEAD, TAIL, Capture
from tests.failure.logs import crash, headlines, traceback

OUTPUT = "loading a shard\n" * 5000
TEARDOWN = "node:71:71 [0] NCCL INFO comm 0x5a rank 0 nranks 2 - Destroy COMPLETE\n" * 20_000
BOOM = traceback("ValueError: boom")


def captured(text, secrets=(), size=65536):
    capture, data = Capture(list(secrets)), text.encode()
    for start in range(0, len(data), size):
        capture.add(data[start : start + size], 0.0)
    return capture.finish(0.0)


@pytest.mark.parametrize("size", [17, 4093, 65536])
@pytest.mark.parametrize("handled", [0, 7])
def test_the_error_between_long_outputs_is_kept(handled, size):
    earlier = ("WARNING:root:retrying\n" + traceback("OSError: once") + OUTPUT) * handled
    log = captured(OUTPUT + earlier + BOOM + TEARDOWN[:350_000], size=size)
    (found,) = diagnose_run(RunOutput(1, log)).failures
    assert found.traceback == BOOM.rstrip()


def test_a_crash_is_kept_too():
    log = captured(OUTPUT + crash() + TEARDOWN)
    assert diagnose_run(RunOutput(-11, log)).failures[0].frames


def test_teardown_lines_are_not_the_last_words():
    log = captured("loss is nan\n" + TEARDOWN[:140_000])
    assert headlines(diagnose_run(RunOutput(1, log))) == ["exit 1: loss is nan"]


def test_endless_errors_do_not_fill_the_log():
    assert len(captured(BOOM * 30_000)) < HEAD + TAIL + 4 * (BEFORE_ERROR + AFTER_ERROR) + 200


@pytest.mark.parametrize("seed", range(10))
def test_what_is_kept_and_what_is_said_to_be_left_out_make_up_the_stream(seed):
    chance = random.Random(seed)
    text = "".join(BOOM if chance.random() < 5e-5 else f"{n}\n" for n in range(chance.choice([40_000, 200_000])))
    position = 0
    for index, part in enumerate(re.split(r"\n\[\.\.\. (\d+) bytes left out \.\.\.\]\n", captured(text, size=5000))):
        assert index % 2 or text.startswith(part, position)
        position += int(part) if index % 2 else len(part)
    assert position == len(text)


@pytest.mark.parametrize("shift", range(0, 24, 3))
@pytest.mark.parametrize("end", ["\n", " "])
def test_a_cut_leaves_no_piece_of_a_secret_or_of_an_encoded_one(end, shift):
    secret = b"QWER ZXJK QWER"
    encoded = base64.b64encode(secret).decode()
    run = f"{secret.decode()}{end}{encoded}{end}" * 9000
    log = captured("." * shift + end + run + "\nFatal Python error\n" + run + "." * shift, [secret + b" "])
    assert "left out" in log
    rest = re.sub(rf"{encoded}|\[\.\.\. \d+ bytes left out \.\.\.\]|Fatal Python error", "", log)
    assert set(rest) <= set("*. \n")


def test_a_short_secret_does_not_garble_the_traceback():
    assert captured(BOOM, [b"7", b"line"]) == BOOM
