import threading

import pytest


@pytest.fixture
def torch(monkeypatch):
    """PyTorch with a GPU's restrictions: no implicit NumPy conversion, and no default device."""
    torch = pytest.importorskip("torch", reason="needs the extra gpu")
    run_thread = threading.Thread.run

    def raise_conversion_error(*_, **__):
        raise TypeError("A tensor on a GPU cannot be converted to a NumPy array.")

    def run_on_meta_device(*arguments, **options):
        with torch.device("meta"):  # incompatible with every other device
            run_thread(*arguments, **options)

    monkeypatch.setattr(torch.Tensor, "__array__", raise_conversion_error)
    monkeypatch.setattr(threading.Thread, "run", run_on_meta_device)
    with torch.device("meta"):
        yield torch
