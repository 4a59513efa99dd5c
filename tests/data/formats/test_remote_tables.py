"""Tables on servers are those on disk."""

import io
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import daskmix as dm
from daskmix.data.formats.paths import resolve
from tests.data.reading import read

FRAME = pd.DataFrame({"a": np.arange(6.0), "part": [1, 1, 1, 2, 2, 2]})
SIGNATURE = "?expires=1&signature=a%2Fb%2B[c]*.csv"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    FRAME.to_parquet(folder / "table", partition_cols=["part"])
    FRAME.to_parquet(folder / "signed.parquet")
    FRAME.to_csv(folder / "signed.csv.gz", index=False)
    FRAME.to_csv(folder / "signed.csv.zip", index=False)
    dm.convert(FRAME, folder / "store.zarr")
    (folder / "store.zarr").rename(folder / "store")
    return folder


@pytest.fixture(scope="module")
def site(folder):
    pytest.importorskip("aiohttp")

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if "signed" in self.path and not self.path.endswith(SIGNATURE):
                return self.send_error(403)
            if not (wanted := self.headers["Range"]):
                return super().send_head()
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            part = Path(self.translate_path(self.path)).read_bytes()[first : last + 1]
            self.send_response(206)
            self.send_header("Content-Length", len(part))
            self.end_headers()
            return io.BytesIO(part)

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ["signed.csv.gz", "signed.csv.zip", "signed.parquet"])
def test_a_query_is_neither_a_suffix_nor_a_pattern(name, site):
    assert_array_equal(read(f"{site}/{name}{SIGNATURE}").x, FRAME)
    with pytest.raises(dm.DataError, match="403") as caught:
        read(f"{site}/{name}?signature=wrong")
    assert "wrong" not in str(caught.value)


def test_an_index_page_does_not_hide_a_zarr_store(site):
    for name in ("store", "store/"):
        assert resolve(dm.open(f"{site}/{name}"))[0] == "zarr"


@pytest.fixture(scope="module")
def bucket():
    s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        options = {"key": "testing", "secret": "testing", "endpoint_url": endpoint}
        system = s3fs.S3FileSystem(**options)
        system.mkdir("tables")
        yield system, partial(dm.open, storage_options=options)
        server.stop()


@pytest.mark.parametrize(("name", "mark"), [("slash", "/"), ("bare", ""), ("emr", "_$folder$")])
def test_empty_objects_that_stand_for_folders_are_no_files(name, mark, bucket, folder):
    system, located = bucket
    system.put(f"{folder}/table/", f"tables/{name}/", recursive=True)
    for key in (name, f"{name}/part=1", f"{name}/part=2"):
        system.call_s3("put_object", Bucket="tables", Key=key + mark, Body=b"")
    for route in ("", "/*/*", "/part=*"):
        found = read(located(f"s3://tables/{name}{route}"), covariates="part")
        assert_array_equal(np.c_[found.x, found.covariates[0]], FRAME)


def test_a_remote_delta_table_is_its_current_version(bucket, tmp_path):
    deltalake, (system, located) = pytest.importorskip("deltalake"), bucket
    for frame in (FRAME + 9, FRAME):
        deltalake.write_deltalake(tmp_path, pa.table(frame), mode="overwrite")
    system.put(f"{tmp_path}/", "tables/delta/", recursive=True)
    for route in ("", "/*.parquet"):
        assert_array_equal(read(located(f"s3://tables/delta{route}")).x, FRAME)
