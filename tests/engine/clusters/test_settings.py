import os
import re
from dataclasses import fields

import pytest
import yaml
from distributed.cli import dask_scheduler, dask_worker

from daskmix.engine.clusters import allocation
from daskmix.engine.clusters.settings import ClusterSettings, read
from tests.engine.clusters.running import CONFIGS

SLURM = {"kind": "slurm", "workers": 2, "threads": 1, "memory": "1GB"}
EXISTING = {"kind": "existing", "address": "tls://127.0.0.1:1"}
SHIPPED = sorted(set(CONFIGS.glob("*.yaml")) - {CONFIGS / "kubernetes.yaml"})


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_shipped_files_are_valid_with_and_without_their_commented_keys(path, tmp_path):
    text = re.sub(r"(?m)^# (?=\w+: )", "", path.read_text())
    values = yaml.safe_load(re.sub(r"~/keys/\S+", str(path), text))
    assert values.keys() > yaml.safe_load(path.read_text()).keys()
    assert read(values).kind == read(path).kind


def test_the_docs_describe_every_key():
    page = (CONFIGS.parent / "docs" / "reference" / "clusters.md").read_text()
    assert [field.name for field in fields(ClusterSettings) if f"`{field.name}`" not in page] == []


@pytest.mark.parametrize(
    ("role", "command"), [("scheduler", dask_scheduler.main), ("worker", dask_worker.main)]
)
def test_the_manifest_starts_dask_with_tls_and_http_on_loopback(role, command):
    manifest = yaml.safe_load((CONFIGS / "kubernetes.yaml").read_text())
    (container,) = manifest["spec"][role]["spec"]["containers"]
    arguments = [re.sub("/keys/.*", __file__, each) for each in container["args"]]
    options = command.make_context(role, arguments).params
    assert all(options[name] for name in ("tls_ca_file", "tls_cert", "tls_key"))
    assert options["dashboard_address"].startswith("127.0.0.1:")
    assert not options["preload_argv"]  # where options that Dask does not know end up


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "kind must be one of threads, processes"),
        ({"kind": "processes", "wrokers": 2}, "no key 'wrokers'; did you mean 'workers'"),
        ({"kind": "processes", "queue": "a", 3: None}, "no key 'queue', 3; it takes dashboard"),
        ({"kind": "slurm", "workers": 1}, "needs threads and memory"),
        ({"kind": "existing"}, "needs address or scheduler_file"),
        (SLURM | {"workers": 0}, "workers must be a whole number"),
        (SLURM | {"threads": True}, "threads must be a whole number"),
        (SLURM | {"min_workers": 3}, "must not exceed workers"),
        (SLURM | {"memory": 16}, "memory must be 100MB or more, with its unit"),
        (SLURM | {"memory": "4 lots"}, "memory must be"),
        (SLURM | {"timeout": "3 whiles"}, "timeout must be"),
        (SLURM | {"timeout": float("nan")}, "timeout must be"),
        (SLURM | {"tls": "no"}, "tls must be true or false"),
        (SLURM | {"host": "a", "interface": "b"}, "host or interface, not both"),
        (SLURM | yaml.safe_load("walltime: 1:00:00"), "walltime .* put it in quotes"),
        (SLURM | {"queue": "a\nrm x"}, "queue must be one line"),
        (SLURM | {"account": "a --wrap=x"}, "account may hold only"),
        (SLURM | {"directives": ["-x\nrm x"]}, "each item of directives must be one line"),
        (SLURM | {"setup": "module load x"}, "setup must be a list"),
        (SLURM | {"kind": "mpi", "launcher": []}, "launcher must name a command"),
        (EXISTING | {"tls_key": __file__}, "give all of"),
        (CONFIGS / "kubernetes.yaml", "kubernetes.yaml: this is a manifest"),
        (3, "a path or a mapping"),
    ],
)
def test_a_bad_configuration_names_its_fault(config, message):
    with pytest.raises(ValueError, match=message):
        read(config)


@pytest.mark.parametrize(
    "text",
    [
        "kind: existing\ntls_key: [hunter2",
        "kind: existing\ntls_key: |\n  hunter2\n  more",
        "kind: existing\ntls_key: hunter2",
        "kind: existing\naddress: tls://me:hunter2@127.0.0.1:1",
        "kind: threads\npassword: hunter2",
        "hunter2",
    ],
)
def test_errors_do_not_repeat_secrets(text, tmp_path):
    (path := tmp_path / "c.yaml").write_text(text)
    with pytest.raises(ValueError, match=r"c\.yaml") as caught:
        read(path)
    assert "hunter2" not in str(caught.value)


def test_a_batch_job_bounds_cores_and_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "300"})
    assert (allocation.cores(), allocation.memory(tmp_path)) == (1, 300 * 2**20)


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_the_limit_of_an_enclosing_control_group_bounds_memory(line, limit, tmp_path):
    files = {
        "proc/self/cgroup": f"2:cpu:/\n{line}\n",
        f"sys/fs/cgroup/{limit}": "123456\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert allocation.memory(tmp_path) == 123456
