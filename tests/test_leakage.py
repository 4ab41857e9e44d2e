"""File identity for duplicate detection and data leakage checks."""

import pytest

from sre.data.leakage import _hash_file_blocks, identify_files

CONTENT = bytes(range(256)) * 400


@pytest.mark.parametrize("offset", [0, len(CONTENT) // 5, len(CONTENT) // 2, len(CONTENT) - 1])
def test_identify_files_detects_one_changed_byte(offset, tmp_path):
    modified = bytearray(CONTENT)
    modified[offset] ^= 1
    paths = []
    for index, content in enumerate([CONTENT, CONTENT, modified]):
        path = tmp_path / str(index)
        path.write_bytes(content)
        paths.append(str(path))
    original_id, copy_id, modified_id = identify_files(dict.fromkeys(paths)).values()
    assert original_id == copy_id != modified_id


def test_hash_file_blocks_matches_stored_value(tmp_path):
    path = tmp_path / "audio"
    path.write_bytes(CONTENT)
    assert _hash_file_blocks(path) == "3a401f5f9503d991ea6b"
