"""Initialisation of the compute device for stages 2 to 6."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sre.engine.threads import count_available_cores, open_threads
from sre.errors import InputError
from sre.models.devices import CPU, Device
from sre.utils.arrays import Mapper
from sre.utils.logging import log

# Some threads read ahead while one computes. Each holds one batch on the GPU.
PREFETCH_THREAD_COUNT = 4


@contextmanager
def open_device(device: Device, mapper: Mapper, jobs: int | None) -> Iterator[dict[Device, Mapper]]:
    """Yield the `map` function for each device. The CPU uses the engine's `mapper`."""
    if not device.uses_torch:
        yield {CPU: mapper}
        return
    log.info(f"Device: {describe_device(device)}")
    torch = importlib.import_module("torch")
    try:
        # PyTorch loads its solvers at their first call, which fails if two threads make it at once.
        torch.linalg.cholesky(device.put(np.eye(1)))
        with open_threads(
            min(jobs or count_available_cores(), PREFETCH_THREAD_COUNT)
        ) as device_mapper:
            yield {CPU: mapper, device: device_mapper}
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"{device.name} is out of memory. Stop other processes on it, or set jobs=1 for one "
            f"batch instead of {PREFETCH_THREAD_COUNT}. Completed steps remain cached. PyTorch: "
            f"{error}"
        ) from None


def describe_device(device: Device) -> str:
    """Return the device's name for the log. Raise InputError if it is unavailable."""
    if not all(map(importlib.util.find_spec, ["torch", "array_api_compat"])):
        raise InputError(
            f"device={device.name} needs PyTorch and array-api-compat. In the project directory, "
            "run `tools/install.sh gpu`, or `pip install '.[gpu]'` in another environment."
        )
    torch = importlib.import_module("torch")
    if not device.is_gpu:
        return f"{device.name} (PyTorch {torch.__version__})"
    if not (count := torch.cuda.device_count() if torch.cuda.is_available() else 0):
        cause = "sees no GPU" if torch.version.cuda else "was built without CUDA"
        raise InputError(
            f"device={device.name} needs an NVIDIA GPU, and PyTorch {torch.__version__} {cause}. "
            "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, install a CUDA build, or set device=cpu."
        )
    if device.index >= count:
        raise InputError(
            f"There is no {device.name}: PyTorch sees {count} GPU(s), numbered from 0. Choose one."
        )
    return f"{device.name} ({torch.cuda.get_device_name(device.name)}, PyTorch {torch.__version__})"
