"""An output is replaced whole and with its permissions, and drafts do not outlive their writers."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from daskmix.core.atomic import exclusive, replacing

WRITER = """
import sys
from pathlib import Path
from daskmix.core.atomic import exclusive, replacing
with exclusive(Path(sys.argv[1])), replacing(sys.argv[1]) as draft:
    draft.write_text("theirs")
    print(draft, flush=True)
    input()
"""


def write(path, text, folder=False):
    with replacing(path) as draft:
        if folder:
            (draft / text).mkdir(parents=True)
        (draft / text / "chunk" if folder else draft).write_text(text)


def mode(path):
    return path.stat().st_mode & 0o7777


@pytest.fixture
def writer(tmp_path):
    """Another process, half-way through writing ``out[1]``, and its draft."""
    command = [sys.executable, "-c", WRITER, tmp_path / "out[1]"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        yield job, Path(job.stdout.readline().strip())
        job.kill()


def test_the_next_run_clears_a_killed_one_and_does_not_wait_for_it(writer, tmp_path):
    job, draft = writer
    job.send_signal(signal.SIGKILL), job.wait()
    assert draft.exists()
    with exclusive(path := tmp_path / "out[1]"):
        write(path, "ours")
    assert list(tmp_path.iterdir()) == [path]


def test_a_live_run_keeps_its_draft(writer, tmp_path):
    job, _ = writer
    write(path := tmp_path / "out[1]", "ours")
    job.communicate("\n")
    assert job.returncode == 0 and path.read_text() == "theirs"
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_set_aside_by_a_killed_run_comes_back(tmp_path, monkeypatch):
    write(path := tmp_path / "store", "old", folder=True)
    with monkeypatch.context() as killed, pytest.raises(TypeError):
        killed.setattr(Path, "replace", None)
        killed.setattr("daskmix.core.atomic._clear", lambda folder: None)
        write(path, "new", folder=True)
    assert not path.exists()
    with pytest.raises(KeyboardInterrupt), replacing(path):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and (path / "old/chunk").read_text() == "old"


@pytest.mark.parametrize("bits", [0o600, 0o664, 0o444])
def test_a_file_keeps_its_mode_and_its_link(bits, tmp_path):
    write(path := tmp_path / "file", "old")
    (tmp_path / "plain").touch()
    assert mode(path) == mode(tmp_path / "plain")
    path.chmod(bits)
    (link := tmp_path / "link").symlink_to(path)
    with replacing(link) as draft:
        draft.write_text("new")
        assert any(mode(each) & 0o077 == 0 for each in draft.parents if tmp_path in each.parents)
    assert link.is_symlink() and (path.read_text(), mode(path)) == ("new", bits)


def test_a_folder_keeps_its_modes_throughout(tmp_path):
    write(path := tmp_path / "store", "old", folder=True)
    for each in (path, *path.rglob("*")):
        each.chmod(0o770 if each.is_dir() else 0o660)
    write(path, "new", folder=True)
    assert [mode(path / each) for each in ("", "new", "new/chunk")] == [0o770, 0o770, 0o660]
    assert not (path / "old").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_keeps_its_owner_and_group(tmp_path):
    write(path := tmp_path / "file", "old")
    os.chown(path, 1234, 5678)
    write(path, "new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        write(path, "new")


def test_overlapping_changes_queue(tmp_path):
    write(path := tmp_path / "count", "0")

    def add(_):
        with exclusive(path), exclusive(path):
            write(path, str(int(path.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(60)))
    assert path.read_text() == "60" and list(tmp_path.iterdir()) == [path]


def test_a_file_system_without_locks_is_still_written(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr("fcntl.flock", refuse)
    with exclusive(path := tmp_path / "file"), replacing(path) as draft:
        draft.write_text("first")
        write(path, "second")
    assert path.read_text() == "first" and list(tmp_path.iterdir()) == [path]
