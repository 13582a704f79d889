"""The model file: an uncompressed ZIP of model.json and .npy arrays, whose comment is the digest of all before it."""

import hashlib
import io
import json
import math
import os
import shutil
import zipfile
from contextlib import suppress
from typing import Any

import numpy as np

from linmod._core.typing import Array
from linmod._encoding import PLAIN_KINDS, decode_model, encode_model

VERSION = 1
MAX_BYTES = 2**32
_DIGEST_SIZE = 64


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator or a `Scorer` to a file that holds only data.

    The path is used as given. A file that is there stays whole until the new one replaces it.
    """
    members: dict[str, bytes] = {}

    def store(array: Array) -> str:
        np.lib.format.write_array(buffer := io.BytesIO(), array, (1, 0), allow_pickle=False)
        members[name := f"{len(members)}.npy"] = buffer.getvalue()
        return name

    header = {"format": "linmod", "version": VERSION, "model": encode_model(model, store)}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, member in {"model.json": json.dumps(header, allow_nan=False).encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), member)  # with no date, so that equal models give equal files
        archive.comment = bytes(_DIGEST_SIZE)
    content = buffer.getbuffer()
    content[-_DIGEST_SIZE:] = _digest(content)
    _replace(os.path.realpath(path), content)


def _digest(content: bytes | memoryview) -> bytes:
    return hashlib.sha256(memoryview(content)[:-_DIGEST_SIZE]).hexdigest().encode()


def _replace(path: str, content: memoryview) -> None:
    temporary = os.path.join(os.path.dirname(path), f".linmod-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with suppress(OSError):
            os.remove(temporary)


def load(path: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES) -> Any:
    """Read a file that `save` wrote. No code in it is run.

    A truncated, altered, foreign or newer file raises ValueError, and so does one of more than `max_bytes`.
    """
    with open(path, "rb") as file:
        if (size := os.fstat(file.fileno()).st_size) > max_bytes:
            raise ValueError(f"Cannot load {path}: its {size} bytes are over the limit of max_bytes={max_bytes}.")
        content = file.read(size)
    try:
        return _read(content)
    except Exception as error:  # a damaged file can fail in each of the parsers' many ways
        cause = error if type(error) is ValueError else f"it is damaged ({type(error).__name__}: {error})"
        raise ValueError(f"Cannot load {path}: {str(cause).rstrip('.')}.") from error


def _read(content: bytes) -> Any:
    if not content.startswith(b"PK"):
        raise ValueError("it is not a linmod model file")
    if not zipfile.is_zipfile(io.BytesIO(content)):
        raise ValueError("it is truncated or damaged")
    archive = zipfile.ZipFile(io.BytesIO(content))
    unread = {member.filename: member for member in archive.infolist()}
    if "model.json" not in unread:
        raise ValueError("it is not a linmod model file")
    if any(m.compress_type for m in unread.values()) or sum(m.file_size for m in unread.values()) > len(content):
        raise ValueError("it was altered: its members are compressed, or declare a size beyond the file's")
    header = json.loads(archive.read(unread.pop("model.json")))
    if header.get("format") != "linmod":
        raise ValueError("it is not a linmod model file")
    if header["version"] != VERSION:
        raise ValueError(f"its format version {header['version']} is newer than {VERSION}. Upgrade linmod")
    if content[-_DIGEST_SIZE:] != _digest(content):
        raise ValueError("it was truncated or altered: its checksum is wrong")
    return decode_model(header["model"], lambda name: _as_array(archive.read(unread.pop(name))))


def _as_array(content: bytes) -> Array:
    np.lib.format.read_magic(stream := io.BytesIO(content))
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    size = math.prod(shape) * dtype.itemsize
    if dtype.kind not in PLAIN_KINDS or not dtype.itemsize or size != len(content) - stream.tell():
        raise ValueError(f"an array declares the shape {shape} of {dtype}, which is not the size or kind that it has")
    values = np.frombuffer(content, dtype, offset=stream.tell()).astype(dtype.newbyteorder("="))
    return values.reshape(shape, order="F" if fortran else "C")
