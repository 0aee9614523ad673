"""Arrays by name, in .npz files, and single ones in .npy files."""

import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import Array
from graphcert.graph.errors import InputError
from graphcert.graph.files import refuse_stand_in, replacing
from graphcert.graph.limits import MAX_ARCHIVE_BYTES


def read_arrays(path: Path) -> dict[str, Array]:
    with _reading(path) as file:
        if file.peek().startswith(np.lib.format.MAGIC_PREFIX):
            raise InputError(f"{path} is an .npy file; give it that suffix, or save arrays by name with numpy.savez")
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_ARCHIVE_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_ARCHIVE_BYTES >> 30} GiB")
            arrays = {}
            for name in archive.namelist():
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
            return arrays


def read_array(path: Path) -> Array:
    with _reading(path) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


@contextmanager
def _reading(path: Path) -> Iterator[BufferedReader]:
    try:
        with path.open("rb") as file:
            refuse_stand_in(file, str(path), InputError)
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError):
        raise InputError(f"{path} is not an .npz file, or is truncated; save it with numpy.savez") from None
    # zipfile raises RuntimeError for a password or an unknown method, and NumPy's header is a Python literal.
    except (ValueError, MemoryError, OverflowError, RuntimeError, SyntaxError, TokenError, TypeError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def flattened(values: Mapping[str, Array | Sequence[Any] | None]) -> dict[str, Array]:
    """A sequence as `name.0`, `name.1` and so on. An empty optional is left out.

    Maps, which share their keys, are `name.keys` and `name.values`, with a row for each.
    """
    arrays: dict[str, Array] = {}
    for name, value in values.items():
        if isinstance(value, Sequence) and value and isinstance(value[0], Mapping):
            arrays[f"{name}.keys"] = np.array(list(value[0]))
            arrays[f"{name}.values"] = np.array([list(row.values()) for row in value], dtypes.FLOAT32)
        elif isinstance(value, Sequence):
            arrays |= {f"{name}.{i}": x for i, x in enumerate(value)}
        elif value is not None:
            arrays[name] = value
    return arrays


def regrouped(arrays: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """With those of `names` that were `flattened` as lists again."""
    values = dict(arrays)
    for name in (name for name in names if name not in arrays):
        items: list[Any] = []
        while (key := f"{name}.{len(items)}") in values and key not in names:
            items.append(values.pop(key))
        if items:
            values[name] = items
    return values


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    # Not `numpy.savez`, which takes the names as keywords and so cannot store an output called `file`.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, storable(array), allow_pickle=False)


def storable(array: Array) -> Array:
    """The format has no bfloat16 or narrower types. They are widened, and are narrowed again when read as inputs."""
    if array.dtype == dtypes.STRING:
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if dtypes.is_float(array.dtype) else np.int8)
