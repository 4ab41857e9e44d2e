import pytest

from sre.errors import InputError
from sre.io.bundles import read_bundle, write_bundle


def test_write_bundle_replaces_only_same_kind(tmp_path):
    path = tmp_path / "bundle"
    write_bundle(path, "gallery", {"format": 0}, {})
    path.write_bytes(path.read_bytes()[:-10])
    write_bundle(path, "gallery", {"format": 1}, {})
    with pytest.raises(InputError):
        write_bundle(path, "model", {"format": 1}, {})
    assert read_bundle(path, "gallery", 1) == ({"format": 1}, {})
