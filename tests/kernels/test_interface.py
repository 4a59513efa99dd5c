"""``kernels_for`` gives modules, which no type checker holds to their protocol."""

import pytest

from daskmix.kernels import cpu, reference
from daskmix.kernels.interface import Kernels


@pytest.mark.parametrize("backend", [cpu, reference], ids=["cpu", "reference"])
def test_a_backend_has_every_member(backend):
    members = [name for name in [*vars(Kernels), *Kernels.__annotations__] if name[0] != "_"]
    assert "normalize" in members
    assert [name for name in members if not hasattr(backend, name)] == []
