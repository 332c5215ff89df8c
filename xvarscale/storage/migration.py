"""The descriptions of earlier formats, as today's. Each is a special case of the next."""

from typing import Any

_VARIANCE_SCALING = "nll"  # as every format calls it


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """A model's description in the current format."""
    if "version" in content:
        return content
    # Format 1 inferred bounds only from names, and kept only the sums that test those.
    old = content["settings"]
    added = {"options": {}, "predictors": [], "bounds_named": True, "surveyed": False}
    if old.get("method") == "emos":  # which was the plain normal form
        added["options"] = {"distribution": "normal", "power": 1, "harmonics": 0}
    is_plain = old.get("method") == _VARIANCE_SCALING and old.get("groupby") is None
    return content | {"version": 2, "settings": old | added, "is_plain": is_plain}


def netcal_settings(feature: list[str]) -> dict[str, Any]:
    """Those of a dump of netcal's, which holds nothing but θ."""
    return {"method": _VARIANCE_SCALING, "feature": feature}
