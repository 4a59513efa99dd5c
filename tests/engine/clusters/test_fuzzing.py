"""Any file gives settings or a message that names it. No cluster is started here."""

import os
from dataclasses import fields

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from daskmix.engine.clusters.settings import ClusterSettings, read
from tests.engine.clusters.running import CONFIGS

FUZZ = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "100")), derandomize=True)
SHIPPED = st.sampled_from([path.read_bytes() for path in sorted(CONFIGS.glob("*.yaml"))])
KEYS = st.sampled_from([field.name for field in fields(ClusterSettings)])
TAGS = ["int", "float", "bool", "timestamp", "binary", "set", "omap", "merge", "python/name:id"]
WORDS = ["", "-1", "1e999", ".nan", "9" * 400, "1:00", "2020-13-45", "~x/y", "4GiB", "1e99s", "*a"]
WORDS += ['"\\U99999999"', '"\\0"', '"\\ud800"', "&a [*a]", "[1, [2]]", "{a: b}", "=", "<<", "[]"]
TAGGED = st.builds("!!{} {}".format, st.sampled_from(TAGS), st.sampled_from(WORDS))
VALUES = st.sampled_from(WORDS) | TAGGED | st.text(max_size=12)
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzed") / "c.yaml"


def check(path, content):
    path.write_bytes(content)
    try:
        found = read(path)
    except ValueError as error:
        assert str(error).startswith(f"cluster configuration {path}: ")
    else:
        assert found.kind == yaml.safe_load(content)["kind"] and found.timeout >= 1


@FUZZ
@given(SHIPPED, st.integers(0, 600), st.lists(st.integers(0, 2**16), max_size=4))
def test_cut_files_and_flipped_bits(path, original, cut, flips):
    content = bytearray(original)
    for flip in flips:
        content[flip // 8 % len(content)] ^= 1 << flip % 8
    check(path, bytes(content[: cut or None]))


@FUZZ
@given(SHIPPED, st.dictionaries(KEYS | VALUES, VALUES, max_size=2))
def test_any_value_for_any_key(path, original, changes):
    kept = [line for line in original.decode().splitlines() if line.split(":")[0] not in changes]
    check(path, "\n".join([*kept, *map(": ".join, changes.items())]).encode())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ALIASES + "kind: *a40", "line 2 must give a key one value"),
        ("kind: " + "- " * 2000, "not valid YAML"),
        ("kind:\n" + "- " * 2000, "not valid YAML"),
        ("kind: threads\n" + "#" * 70_000, "longer than 65,536 bytes"),
        ("kind: threads\nthreads: 1\nthreads: 2", "line 3 is given twice"),
        ("kind: threads\nthreads: " + "9" * 400, "threads has too many digits"),
        ("kind: !!bool hunter2", "not valid YAML$"),
        ("kind: !!python/object/apply:os.getcwd []", "not valid YAML at line 1"),
    ],
    ids=range(8),
)
def test_files_that_would_hang_crash_or_run_code_are_refused(path, text, message):
    path.write_text(text)
    with pytest.raises(ValueError, match=message):
        read(path)
