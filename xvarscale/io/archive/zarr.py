"""A zarr store that notices chunks which are cut short. Imported only when one is opened."""

from typing import Any

from zarr.storage import LocalStore

_BLOSC, _HEADER_BYTES = b"\x02\x01", 16  # how its header begins; it ends with the chunk's length


class CheckedStore(LocalStore):
    """Blosc trusts its header, and would return whatever follows a short chunk in memory."""

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        chunk = await super().get(key, prototype, byte_range)
        header = b"" if chunk is None or byte_range else chunk[:_HEADER_BYTES].to_bytes()
        needed = max(int.from_bytes(header[12:], "little"), _HEADER_BYTES)
        if chunk is not None and header.startswith(_BLOSC) and len(chunk) < needed:
            array = self.root / key.partition("/")[0]
            described = [*array.glob("zarr.json"), *array.glob(".zarray")]
            if any(b'blosc"' in file.read_bytes() for file in described):  # raw values may begin so
                raise ValueError(f"its chunk {key} is cut short")
        return chunk
