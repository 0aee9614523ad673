"""Arrays by name, in .npz files."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import Array
from graphcert.graph.errors import InputError
from graphcert.graph.files import replacing


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise InputError(f"{path} is not an .npz file, or is truncated; save it with numpy.savez") from None
    except (ValueError, MemoryError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    # Not `numpy.savez`, which takes the names as keywords and so cannot store an output called `file`.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(array), allow_pickle=False)


def _storable(array: Array) -> Array:
    """The format has no bfloat16 or narrower types. They are widened, and are narrowed again when read as inputs."""
    if array.dtype == dtypes.STRING:
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if dtypes.is_float(array.dtype) else np.int8)
