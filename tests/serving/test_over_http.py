"""``daskmix serve``, as a process."""

import json
import re
import socket

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

ROW = {"spend": 12.5, "visits": 3, "plan": "free", "store": 2, "age": 41, "day": "2024-03-01"}


def records(table):
    return json.loads(table.to_json(orient="records", date_format="iso", double_precision=15))


def test_it_listens_on_loopback_and_is_healthy(client):
    assert client.base_url.host == "127.0.0.1"
    assert client.get("/health").json() == {"status": "ok"}


@pytest.mark.parametrize("rows", [8, 1500])
def test_a_batch_equals_the_estimators_results(client, model, table, rows):
    table = table[:rows].mask(np.random.default_rng(0).random((rows, 6)) < 0.1)
    answers = client.post("/predict", json=records(table)).json()
    assert [each["label"] for each in answers] == list(model.predict(table))
    shares = [list((each["probabilities"] or {0: None, 1: None}).values()) for each in answers]
    np.testing.assert_allclose(np.array(shares, float), model.predict_proba(table), rtol=1e-9)
    scores = np.array([each["anomaly_score"] for each in answers], float)
    np.testing.assert_allclose(scores, -model.score_samples(table), rtol=1e-12)


def test_one_row_gets_one_answer_in_any_zone_and_order(client):
    answer = client.post("/predict", json=ROW).json()
    assert list(answer["probabilities"]) == ["low", "high"]
    assert answer["component"] == ["low", "high"][answer["label"]]
    other = {"id": [7]} | dict(reversed(ROW.items())) | {"day": "2024-03-01T09:00+09:00"}
    assert client.post("/predict", json=other).json() == answer
    (listed,) = client.post("/predict", json=[other]).json()
    assert listed["component"] == answer["component"]
    for key in ("probabilities", "log_density"):
        assert listed[key] == pytest.approx(answer[key], rel=1e-12)
    assert client.post("/predict", json=[]).json() == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (ROW | {"spend": "a lot"}, "'spend' holds 'a lot'"),
        (ROW | {"spend": [1]}, "a number is needed"),
        (ROW | {"spend": 1e200}, "too large"),
        (ROW | {"spend": 10**400}, "too large"),
        (ROW | {"spend": float("nan")}, "write a gap as null"),
        (ROW | {"visits": 1.5}, "must be a count"),
        (ROW | {"plan": "gold"}, "did not see"),
        (ROW | {"store": {}}, "one of its levels"),
        (ROW | {"day": "March"}, "a date such as"),
        ([ROW, {"spnd": 1}], "row 1 lacks the column 'spend'"),
        ([ROW, 3], "row 1 is 3"),
        (None, "send an object"),
        (json.dumps(ROW).replace("12.5", "1e999").encode(), "infinite"),
        (b"", "not valid JSON"),
        (b"\xff\xfe", "not valid JSON"),
        (b'{"plan": "\\ud800"}', "not valid JSON"),
        pytest.param(b"[" * 100_000 + b"]" * 100_000, "recursion", id="deep"),
        pytest.param(b"9" * 100_000, "out of range", id="long"),
    ],
)
def test_bad_input_gets_422_with_the_cause(client, body, cause):
    reply = client.post("/predict", content=body if isinstance(body, bytes) else json.dumps(body))
    assert reply.status_code == 422 and cause in reply.json()["detail"]


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5
)
cells = values | st.datetimes(timezones=st.none() | st.timezones()).map(str)
near_rows = st.dictionaries(st.sampled_from(list(ROW)), cells, max_size=2).map(ROW.__or__)


@settings(max_examples=150)
@given(st.binary() | (values | near_rows | st.lists(near_rows, max_size=3)).map(json.dumps))
def test_no_body_gets_a_500(client, body):
    reply = client.post("/predict", content=body)
    assert reply.status_code in (200, 422)
    json.loads(reply.text, parse_constant=pytest.fail)


def test_large_requests_get_413_even_in_chunks(client):
    for body in (b" " * 400_001, iter([b" " * 50_000] * 9)):
        reply = client.post("/predict", content=body)
        assert reply.status_code == 413 and "400,000 bytes" in reply.json()["detail"]
    assert client.post("/predict", json=[ROW] * 2001).status_code == 413
    padded = json.dumps(ROW).ljust(400_000).encode()
    assert client.post("/predict", content=iter([padded[:9], padded[9:]])).status_code == 200


def test_a_client_that_leaves_does_no_harm(client):
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{")
    assert client.post("/predict", json=ROW).status_code == 200


def test_the_openapi_page_is_self_contained_and_its_examples_work(client):
    from jsonschema import validate
    from openapi_spec_validator import validate as validate_document

    links = re.findall(r'(?:src|href)="([^"]+)"', client.get("/", follow_redirects=True).text)
    assert links and all(link.startswith("/") for link in links)
    assert all(client.get(link).status_code == 200 for link in links)
    validate_document(document := client.get("/openapi.json").json())
    operation = document["paths"]["/predict"]["post"]
    request, reply = (
        each["content"]["application/json"]
        for each in (operation["requestBody"], operation["responses"]["200"])
    )
    for example in request["examples"].values():
        validate(example["value"], request["schema"])
        answer = client.post("/predict", json=example["value"]).raise_for_status().json()
        validate(answer, reply["schema"])
    assert client.get("/model").json()["levels"]["store"] == [1, 2, 3]
