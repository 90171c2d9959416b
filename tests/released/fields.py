"""The fields of the released documents. A later release may add to them."""

BUILD = "version date commit install"
COMMIT = "commit title pr author url"
FAILURE = "kind type message rank frames traceback related"
PROBE = "version verdict seconds cached detail metric host logs"
RESULT = """
    schema id message notes status reason direction level before after untestable unavailable coarser confidence failure
    cause culprit suspects machine probes experiments obstacles timeline metric newest repro command started seconds
"""


def assert_fields(document, names):
    assert set(names.split()) <= set(document)


def missing_values(document, released, path=""):
    """Where `document` does not say what `released` says."""
    if isinstance(released, dict) and isinstance(document, dict):
        absent = [f"{path}/{key}" for key in released if key not in document]
        keys = [key for key in released if key in document]
    elif isinstance(released, list) and isinstance(document, list) and len(released) == len(document):
        absent, keys = [], range(len(released))
    else:
        return [] if document == released else [path]
    return absent + [each for key in keys for each in missing_values(document[key], released[key], f"{path}/{key}")]
