"""Reading a cluster's configuration, and refusing a bad one before anything starts."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from dask.utils import parse_bytes, parse_timedelta

from daskmix.core.options import check_choice, check_number
from daskmix.data.schema.names import quote, suggestion

Config = str | os.PathLike[str] | Mapping[str, Any]
BATCH_SYSTEMS = ("slurm", "pbs", "lsf", "sge")


@dataclass(frozen=True)
class ClusterSettings:
    """A checked configuration. ``docs/reference/clusters.md`` describes each key."""

    kind: str
    timeout: float
    no_workers_timeout: float
    workers: int | None = None
    min_workers: int | None = None
    threads: int | None = None
    memory: int | None = None
    tls: bool = True
    dashboard_port: int | None = None
    local_directory: str | None = None
    host: str | None = None
    interface: str | None = None
    shared_directory: str = "~/.cache/daskmix"
    python: str | None = None
    launcher: Sequence[str] = ("mpirun",)
    queue: str | None = None
    account: str | None = None
    walltime: str | None = None
    resources: str | None = None
    log_directory: str = "daskmix-logs"
    directives: Sequence[str] = ()
    skip_directives: Sequence[str] = ()
    setup: Sequence[str] = ()
    address: str | None = None
    scheduler_file: str | None = None
    tls_ca_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None


def _whole(key: str, value: Any, least: int = 1, below: int = 10**6) -> int:
    if isinstance(value, int) and abs(value) >= 2**63:
        raise ValueError(f"{key} has too many digits")
    check_number(key, value, least=least, below=below, whole=True)
    return value


def _flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{key} must be true or false")
    return value


def _amount(parse: Callable[..., Any], least: float, like: str, key: str, value: Any) -> Any:
    try:
        amount = parse(value) if re.match(r"\d", str(value)) else 0
    except (ValueError, TypeError, KeyError, IndexError, OverflowError):
        amount = 0
    if not least <= amount < 2**63:
        raise ValueError(f"{key} must be {like}, not {value!r}")
    return amount


def _line(key: str, value: Any) -> str:
    """The message leaves the value out: it may be a pasted key."""
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise ValueError(f"{key} must be one line of text; in YAML, put it in quotes")
    return value


def _path(key: str, value: Any) -> str:
    return os.path.expanduser(_line(key, value))  # noqa: PTH111  (keeps unknown users as text)


def _word(key: str, value: Any) -> str:
    """Batch systems share no way to quote, so what goes into a directive must need none."""
    word = _path(key, value)
    if not re.fullmatch(r"(?!-)[\w.,:=+@/-]+", word):
        raise ValueError(f"{key} may hold only letters, digits and . , : = + @ / _ -")
    return word


def _file(key: str, value: Any) -> str:
    if not os.path.isfile(path := _path(key, value)):  # noqa: PTH113  (never raises)
        raise ValueError(f"{key} must be the path of a file that exists")
    return path


def _lines(key: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"{key} must be a list")
    return tuple(_line(f"each item of {key}", item) for item in value)


def _seconds(value: Any) -> Any:
    return parse_timedelta(re.sub("min$", "minutes", str(value)))


_duration = partial(_amount, _seconds, 1, "a second or more, such as 90s or 10min")
_ANY = {"timeout": _duration, "no_workers_timeout": _duration}
_ONE = _ANY | {
    "threads": _whole,
    "memory": partial(_amount, parse_bytes, 10**8, "100MB or more, with its unit, such as 4GiB"),
    "tls": _flag,
    "dashboard_port": partial(_whole, least=0, below=2**16),
    "local_directory": _path,
}
_MANY = _ONE | {"workers": _whole}
_REMOTE = _MANY | {
    "min_workers": _whole,
    "host": _word,
    "interface": _word,
    "shared_directory": _path,
    "python": _path,
}
_QUEUE = (
    _REMOTE
    | dict.fromkeys(["queue", "account", "walltime", "log_directory"], _word)
    | dict.fromkeys(["directives", "skip_directives", "setup"], _lines)
)
_TLS_FILES = ("tls_ca_file", "tls_cert", "tls_key")
_READERS: dict[str, Mapping[str, Any]] = {
    "threads": _ONE,
    "processes": _MANY,
    "cuda": _MANY,
    "existing": _ANY
    | {"min_workers": _whole, "address": _line}
    | dict.fromkeys(["scheduler_file", *_TLS_FILES], _file),
    "mpi": _REMOTE | {"launcher": _lines},
    "slurm": _QUEUE,
    "lsf": _QUEUE,
    "pbs": _QUEUE | {"resources": _word},
    "sge": _QUEUE | {"resources": _word},
}


def read(config: Config) -> ClusterSettings:
    """The settings in a mapping, or in a YAML or JSON file."""
    if not isinstance(config, str | os.PathLike | Mapping):
        raise ValueError(f"a cluster is given by a path or a mapping, not {type(config).__name__}")
    try:
        return _checked(config if isinstance(config, Mapping) else parsed(config))
    except ValueError as error:
        where = "" if isinstance(config, Mapping) else f" {os.fspath(config)}"
        raise ValueError(f"cluster configuration{where}: {error}") from None


def _checked(values: Mapping[str, Any]) -> ClusterSettings:
    check_choice("kind", kind := values.get("kind", ""), _READERS)
    readers = _READERS[kind]
    if unknown := [key for key in values if key != "kind" and key not in readers]:
        advice = suggestion(unknown[0], readers) or f"it takes {', '.join(sorted(readers))}"
        raise ValueError(f"kind {kind} has no key {quote(unknown)}; {advice}")
    given = {key: readers[key](key, values[key]) for key in readers if values.get(key) is not None}

    if kind in (*BATCH_SYSTEMS, "mpi"):
        if missing := [key for key in ("workers", "threads", "memory") if key not in given]:
            raise ValueError(f"kind {kind} needs {' and '.join(missing)}")
        if given.get("min_workers", 1) > given["workers"]:
            raise ValueError("min_workers must not exceed workers")
    for one, other in (("host", "interface"), ("address", "scheduler_file")):
        if one in given and other in given:
            raise ValueError(f"give {one} or {other}, not both")
    if kind == "existing" and not given.keys() & {"address", "scheduler_file"}:
        raise ValueError("kind existing needs address or scheduler_file")
    if "address" in given and not re.fullmatch(r"(\w+://)?[\w.:\[\]-]+", given["address"]):
        raise ValueError("address must be like tls://host:8786")
    if 0 < len(given.keys() & _TLS_FILES) < len(_TLS_FILES):
        raise ValueError(f"give all of {', '.join(_TLS_FILES)}, or none")
    if given.get("launcher") == ():
        raise ValueError("launcher must name a command, such as [mpirun] or [srun]")

    timeout = given.setdefault("timeout", 1800 if kind in BATCH_SYSTEMS else 120)
    given.setdefault("no_workers_timeout", timeout)
    return ClusterSettings(kind, **given)


MOST_BYTES = 2**16
# PyYAML lets these escape from deep nesting, wrong escapes and values that do not suit their tags.
_FAULTS = (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError, RecursionError)


def parsed(path: str | os.PathLike[str]) -> dict[Any, Any]:
    """The mapping in a YAML or JSON file. Its values are single, or lists of single ones."""
    with Path(os.path.expanduser(path)).open("rb") as file:  # noqa: PTH111  (never raises)
        text = file.read(MOST_BYTES + 1)
    if len(text) > MOST_BYTES:
        raise ValueError(f"it is longer than {MOST_BYTES:,} bytes, which is the limit")
    _check_layout(_through(yaml.compose, text))
    return _through(yaml.load, text)


def _through(stage: Callable[..., Any], text: bytes) -> Any:
    try:
        return stage(text, yaml.SafeLoader)
    except _FAULTS as error:  # its own message quotes the file
        mark = getattr(error, "problem_mark", None)
        raise ValueError("not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None


def _check_layout(root: Any) -> None:
    """Before any value is built, since nested aliases can stand for billions of items."""
    if not isinstance(root, yaml.MappingNode) or root.tag != yaml.SafeLoader.DEFAULT_MAPPING_TAG:
        raise ValueError("it must hold keys and values, such as 'kind: processes'")
    if any(key.value == "apiVersion" for key, _ in root.value):
        raise ValueError("this is a manifest; apply it with kubectl, then use 'kind: existing'")
    seen = set()
    for key, value in root.value:
        line = key.start_mark.line + 1
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(each, yaml.ScalarNode) for each in (key, *items)):
            raise ValueError(
                f"line {line} must give a key one value or a plain list; put text that holds "
                "': ' in quotes"
            )
        if key.value in seen:
            raise ValueError(f"the key at line {line} is given twice; keep one")
        seen.add(key.value)
