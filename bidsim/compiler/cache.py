"""Machine code on disk, and notes about it. What is damaged or cannot be written is made again."""

import contextlib
import hashlib
import json
import pickle
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

from bidsim.compiler.digest import fingerprint


class Cache(caching.FunctionCache):  # type: ignore[misc]
    """One index file a signature, so that processes compiling at once cannot mix them up."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        key = fingerprint([str(signature), codegen.magic_tuple()])[:20]
        self._cache_file = _Files(self._cache_path, f"{self._impl.filename_base}-{key}", key)
        return key


class _Files(caching.IndexDataCacheFile):  # type: ignore[misc]
    def save(self, key: str, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only time
            super().save(key, data)

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except Exception:  # a damaged pickle can raise anything
            return {}

    def _save_data(self, name: str, data: Any) -> None:
        content = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(hashlib.sha256(content).digest() + content)

    def _load_data(self, name: str) -> Any:
        """Damaged machine code would load, and then crash or give other numbers."""
        stored = Path(self._data_path(name)).read_bytes()
        checksum, content = stored[:32], stored[32:]
        return pickle.loads(content) if hashlib.sha256(content).digest() == checksum else None


class Notes:
    """Names that were noted about some code, by this process or an earlier one."""

    def __init__(self, subject: object) -> None:
        self.names: set[str] = set()
        self._path: Path | None = None
        name = f"notes-{fingerprint([subject, numba.__version__])[:32]}.json"
        with contextlib.suppress(RuntimeError, OSError, ValueError, TypeError):
            self._path = Path(Cache(fingerprint).cache_path, name)
            self.names = set(json.loads(self._path.read_bytes()))

    def add(self, *names: str) -> None:
        if self.names.issuperset(names):
            return
        self.names.update(names)
        if self._path:
            with contextlib.suppress(OSError):
                self._path.write_text(json.dumps(sorted(self.names)))
