"""ONNX external data: tensors that a model stores in files beside its graph."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sre.errors import InputError
from sre.io.hub import MAX_BYTES, import_extra


def inline_external_data(graph: bytes, path: Path | None) -> bytes:
    """Return `graph` with all tensors embedded. `path` is its file, or None for an export.

    onnx's own loader is not used, because it rejects hard links and symbolic links.
    """
    if b"\n\x08location" not in graph:  # the serialised key that every external tensor has
        return graph
    onnx = import_extra("onnx")
    try:
        model = onnx.load_model_from_string(graph)
    except import_extra("google.protobuf.message").DecodeError as error:
        raise InputError(f"Invalid ONNX file {path}: {error}. Export it again.") from None
    tensors = [
        tensor
        for tensor in _find_messages(model, onnx.TensorProto)
        if tensor.data_location == onnx.TensorProto.EXTERNAL
    ]
    if not tensors:
        return graph
    if path is None:
        raise InputError(
            "The model lacks the external weights of its ONNX file, which an earlier release did "
            "not store. Repeat the experiment and the export."
        )
    byte_count = len(graph)
    for tensor in tensors:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        tensor.raw_data = data = _read_tensor(path, fields, MAX_BYTES - byte_count)
        byte_count += len(data)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model.SerializeToString(deterministic=True)


def _find_messages(message: Any, message_type: type) -> Iterator[Any]:
    if isinstance(message, message_type):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _find_messages(child, message_type)


def _read_tensor(model_path: Path, fields: dict[str, str], max_bytes: int) -> bytes:
    location = fields.get("location", "")
    # In a download cache, both files are symbolic links into one other directory.
    directories = model_path.parent.resolve(), model_path.resolve().parent
    try:
        path = (model_path.parent / location).resolve()
        if not any(map(path.is_relative_to, directories)):
            raise ValueError("it is outside the model's directory")
        if not path.is_file():
            raise ValueError("there is no such file")
        size = path.stat().st_size
        offset = int(fields.get("offset", 0))
        length = int(fields.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise ValueError(f"offset={offset} and length={length} exceed its {size} bytes")
        if length >= max_bytes:
            raise ValueError("the model exceeds the limit of 2 GB")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the external data {location!r} of {model_path}: {error}. Put the "
            "complete data file in the model's directory, or export the model as one file."
        ) from None
