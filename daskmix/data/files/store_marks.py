"""The attribute which says that a Zarr store is daskmix's own, and what is in it."""

import json
from collections.abc import Iterable, Mapping
from typing import Any


def mark(purpose: str, entries: Iterable[str] = (), **facts: object) -> dict[str, str]:
    """The attribute is JSON text, because NetCDF, to which xarray copies it, has no mappings."""
    return {"daskmix": json.dumps({"purpose": purpose, "entries": sorted(entries), **facts})}


def read_mark(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The facts in a store's attributes, as text or as a mapping; none if it is not ours."""
    facts = attributes.get("daskmix")
    try:
        facts = json.loads(facts) if isinstance(facts, str) else facts
    except ValueError:
        return {}
    return facts if isinstance(facts, dict) else {}
