"""Array placement. The maths on statistics runs on its inputs' device, in NumPy or PyTorch.

It calls only functions common to both, through `get_namespace`, and creates arrays `like` its
inputs.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from sre.utils.arrays import Array

RESERVED_GPU_BYTES = 4 * 2**30  # GPU memory that cached training data must leave free


@dataclass(frozen=True)
class Device:
    name: str = "cpu"  # or cuda, cuda:N, torch-cpu

    @property
    def uses_torch(self) -> bool:
        return self.name != "cpu"

    @property
    def is_gpu(self) -> bool:
        return self.name.startswith("cuda")

    @property
    def index(self) -> int:
        """The GPU's index."""
        return int(self.name.partition(":")[2] or 0)

    @property
    def batch_factor(self) -> int:
        """The batch size on this device, as a multiple of a CPU core's."""
        return 4 if self.uses_torch else 1

    def put[Value](self, value: Value) -> Value:
        """Return an array, or a dataclass, dict, list or tuple of arrays, on this device."""
        return _map_arrays(value, self._to_tensor) if self.uses_torch else value

    def has_free_memory(self) -> bool:
        """Return whether more training data may stay on the device between iterations."""
        if not self.is_gpu:
            return self.uses_torch  # so that torch-cpu tests what a GPU does
        cuda = importlib.import_module("torch").cuda
        cached = cuda.memory_reserved(self.index) - cuda.memory_allocated(self.index)
        return cuda.mem_get_info(self.index)[0] + cached > RESERVED_GPU_BYTES

    def _to_tensor(self, array: Array) -> Array:
        if not isinstance(array, np.ndarray):
            return array
        torch_device = f"cuda:{self.index}" if self.is_gpu else "cpu"
        # PyTorch does not accept read-only memory, such as a mapped file's.
        writable = np.require(array, requirements=["W", "E"])
        return importlib.import_module("torch").as_tensor(writable, device=torch_device)


CPU = Device()


class DeviceCache:
    """Caches the latest result of `read` on `device` while it has free memory.

    On the CPU, the limit is `max_bytes`.
    """

    def __init__(self, device: Device, read: Callable[..., Any], max_bytes: int = 0) -> None:
        self.device, self.read, self.max_bytes = device, read, max_bytes
        self.entries = dict[tuple[Any, ...], Any]()

    def load(self, *arguments: Any) -> Any:
        """Return `read(*arguments)` on the device."""
        if arguments in self.entries:
            return self.entries[arguments]
        self.entries.clear()
        data = self.device.put(self.read(*arguments))
        uses_torch = self.device.uses_torch
        if self.device.has_free_memory() if uses_torch else data.nbytes <= self.max_bytes:
            self.entries[arguments] = data
        return data


def to_numpy[Value](value: Value) -> Value:
    """Return an array, or a dataclass, dict, list or tuple of arrays, in NumPy."""
    return _map_arrays(value, lambda array: array.cpu().numpy() if _is_tensor(array) else array)


def get_namespace(array: Array) -> Any:
    """Return the array API namespace of `array`: NumPy's or PyTorch's."""
    return importlib.import_module("array_api_compat.torch") if _is_tensor(array) else np


def to_device_of(values: Any, like: Array) -> Array:
    """Return the NumPy `values` on the device of `like`."""
    return get_namespace(like).asarray(values, device=like.device)


def cast(array: Array, dtype: Any) -> Array:
    return get_namespace(array).astype(array, dtype, copy=False)


def make_contiguous(array: Any) -> Array:
    return array.contiguous() if _is_tensor(array) else np.ascontiguousarray(array)


def create_zeros(shape: int | tuple[int, ...], like: Array, dtype: Any = None) -> Array:
    return get_namespace(like).zeros(shape, dtype=dtype or like.dtype, device=like.device)


def create_ones(shape: tuple[int, ...], like: Array) -> Array:
    return get_namespace(like).ones(shape, dtype=like.dtype, device=like.device)


def create_identity(size: int, like: Array) -> Array:
    """Return the float64 identity matrix on the device of `like`."""
    return get_namespace(like).eye(size, dtype=float, device=like.device)


def get_block_size(like: Array) -> int:
    """Return the element count of a block: cache-sized on a CPU, and large on a GPU."""
    return 2**24 if str(like.device).startswith("cuda") else 2**18


def _is_tensor(value: object) -> bool:
    return hasattr(value, "cpu")


def _map_arrays(value: Any, convert: Callable[[Any], Array]) -> Any:
    if isinstance(value, np.ndarray) or _is_tensor(value):
        return convert(value)
    if isinstance(value, dict):
        return {name: _map_arrays(item, convert) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_arrays(item, convert) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
        return replace(value, **_map_arrays(parts, convert))
    return value
