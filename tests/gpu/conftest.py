import pytest

from daskmix.engine.devices import why_no_gpu


@pytest.fixture(scope="session")
def cupy():
    if reason := why_no_gpu():
        pytest.skip(f"needs a GPU: {reason}")
    import cupy

    return cupy
