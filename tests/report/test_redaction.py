import base64
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest

from bisector.model.failure import Failure, Frame
from bisector.model.observation import Observation
from bisector.model.redaction import Redactor, without_credentials, without_user_info
from bisector.model.result import BuildRef, MachineInfo, ReproInfo, Result

SECRET = " Zq'x\"é \\Kv/9?>&~Wj\n"
CORE = SECRET.strip()


@pytest.mark.parametrize(
    "login", ["token", "me:PW", "me@corp.com:PW", "me:P@W", "me:P/W", "me@corp:P#?/W", "me:P'W\"%40:", ":PW", "me:12"]
)
def test_any_user_info_is_removed(login):
    assert without_credentials(f"lib @ http://{login}@host:80/x.whl, too") == "lib @ http://host:80/x.whl, too"
    assert without_credentials(f"git+https://{login}@host/a.git@main") == "git+https://host/a.git@main"


@pytest.mark.parametrize(
    "text",
    [
        "git+https://host:8443/a/b.git@v1",
        "http://[::1]:80/@scope/a",
        "file:///home/me@corp/a",
        "see https://host and write to me@corp",
        '["http://host:80","me@corp"]',
        "https://host/a?page=2&monkey=3#sha256=ab",
    ],
)
def test_other_urls_stay(text):
    assert without_credentials(text) == text


@pytest.mark.parametrize("name", ["token", "private_token", "X-Amz-Signature", "sig", "api_key", "AWSAccessKeyId"])
def test_tokens_in_queries_are_masked(name):
    url = f"https://host/a?v=1&{name}=abc%2F&w=2"
    assert without_credentials(url) == f"https://host/a?v=1&{name}=***&w=2"
    assert without_user_info(url) == url


@pytest.mark.parametrize("secret", [SECRET, CORE])
@pytest.mark.parametrize(
    "spell",
    [
        str,
        repr,
        ascii,
        json.dumps,
        quote,
        quote_plus,
        shlex.quote,
        lambda text: repr(json.dumps(text)),
        lambda text: repr(text.encode()),
        lambda text: f"{text[:5]}\x1b[1;31m{text[5:9]}\x1b[0m{text[9:]}",
    ],
)
def test_a_secret_is_masked_however_it_is_spelled(spell, secret):
    redacted = Redactor([SECRET]).text(f"before {spell(secret)} after")
    assert redacted.startswith("before ") and redacted.endswith(" after") and "***" in redacted
    assert not any(piece in redacted for piece in ("Zq", "Kv", "Wj"))


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("user", ["", "a:", "me:", "you:"])
def test_a_secret_is_masked_in_base64_at_any_offset(user, encode):
    redacted = Redactor([SECRET]).text(encode(f"{user}{CORE}\n".encode()).decode())
    assert len(redacted.replace("***", "").rstrip("=")) <= len(user) * 4 // 3 + 4


def test_each_line_of_a_key_is_masked():
    assert Redactor(["{\nfirst-line\nsecond-line\n}"]).text("> first-line\n> second-line {}") == "> ***\n> *** {}"


def test_every_string_of_a_model_is_redacted():
    word = "hf_sesame"
    failure = Failure(kind="exit", type=word, message=word, frames=(Frame(file=word, code=word),), related=(word,))
    seen = Observation(version="2.7.0", outcome="failed", failures=(failure,), logs={word: word}, metrics={word: 1})
    repro = ReproInfo(name="r", sources={"a.py": f"key = {word!r}"}, commands=["pip install http://me:sesame@h/x.whl"])
    for model in (seen, Result(id="1", message=word, status="found", failure=failure, repro=repro)):
        redacted = Redactor([word]).model(model)
        assert "sesame" not in redacted.model_dump_json() and "sesame" in model.model_dump_json()
        assert type(model).model_validate_json(redacted.model_dump_json()) == redacted


@pytest.mark.parametrize("secret", ["", " ", "1", "7", "2.7", "2.7.0", "cpu", "found", "2025", "regression"])
def test_a_secret_that_occurs_by_chance_leaves_versions_ids_and_fixed_values(secret):
    result = Result(
        id="2025-1",
        message="It broke in 2.7.0+cpu on 2025-01-07, on rank 1.",
        status="found",
        direction="regression",
        after=BuildRef(version="2.7.0"),
        machine=MachineInfo(runtime="local", device="cpu", variant="cpu", python="3.11"),
    )
    assert Redactor([secret]).model(result) == result


def test_a_short_secret_is_masked_as_a_word_and_colours_that_hide_nothing_stay():
    redactor = Redactor(["4711"])
    assert redactor.text("pin=4711, not 147112. It is 4711.") == "pin=***, not 147112. It is ***."
    assert redactor.text("\x1b[1m4711\x1b[0m") == "***"
    assert redactor.text("\x1b[1mbold\x1b[0m") == "\x1b[1mbold\x1b[0m"
