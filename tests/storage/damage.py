"""Seeded ways to damage a model."""

import base64
import copy
import hashlib
import json
import os
import zipfile

ROUNDS = int(os.environ.get("XVARSCALE_FUZZ_ROUNDS", 100))
ODD_VALUES = [None, True, -1, 0, 3, 2**70, 1e300, float("nan"), "", "x", "theta", [], {}]
ODD_VALUES += [[1], ["x", "x"], [[]], {"type": "raw"}, [10**9, 10**9], "|O8", ["tuple", 1]]


def damaged_bytes(data, rng, within=None):
    """Flip, overwrite, drop or insert a few bytes, or cut the end off."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(min(within or len(data), len(data)))
        match rng.randrange(6):
            case 0 | 1:
                data[at] ^= 1 << rng.randrange(8)
            case 2:
                data[at : at + 4] = rng.choice([b"\xff" * 4, b"\x7f\xff\xff\xff", bytes(4)])
            case 3:
                del data[at : at + rng.randrange(1, 9)]
            case 4:
                data[at:at] = rng.randbytes(rng.randrange(1, 9))
            case 5:
                return bytes(data[:at])
    return bytes(data)


def malformed(content, rng, where=None):
    """A copy of a JSON tree with one node replaced or removed."""
    content = copy.deepcopy(content)
    parent, key = rng.choice(list(_slots(content if where is None else content[where])))
    if rng.random() < 0.2:
        del parent[key]
    else:
        parent[key] = rng.choice(ODD_VALUES)
    return content


def resealed(attrs, content):
    """Model attributes with another description, and a checksum that agrees with it."""
    arrays = json.loads(attrs["varscale_model_arrays"])
    description = content if isinstance(content, str) else json.dumps(content)
    stored = b"".join(base64.b64decode(arrays[name][2]) for name in sorted(arrays))
    checksum = hashlib.sha256(description.encode() + stored).hexdigest()
    return attrs | {"varscale_model": description, "varscale_model_checksum": checksum}


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, members, compression=zipfile.ZIP_STORED):
    """A dump whose CRCs agree with whatever is in it."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def _slots(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _slots(node[key])
