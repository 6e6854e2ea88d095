import os
import stat

import numpy as np
import pytest

from engine.runtime.disk_cache import CacheEntryLostError, DiskCache
from engine.runtime.tasks import SharedValue, Task


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_value_round_trips_with_owner_only_permissions(tmp_path, size):
    cache = DiskCache(tmp_path)
    cache.put("key", {"numbers": np.arange(size)})
    assert np.array_equal(cache.find("key").load()["numbers"], np.arange(size))
    assert stat.S_IMODE((tmp_path / "key.entry").stat().st_mode) == 0o600


def test_truncated_entry_is_a_cache_miss(tmp_path):
    cache = DiskCache(tmp_path)
    cache_ref = cache.put("key", np.arange(1000))
    os.truncate(cache_ref.storage, 100)
    assert cache.find("key") is None
    with pytest.raises(CacheEntryLostError):
        cache_ref.load()


def test_failed_write_falls_back_to_memory(tmp_path):
    assert DiskCache(tmp_path / "absent").put("key", [1, 2]).load() == [1, 2]


def test_eviction_removes_least_recently_used_entries(tmp_path):
    cache = DiskCache(tmp_path)
    for age, key in enumerate(["newer", "older", "oldest"]):
        os.utime(cache.put(key, bytes(1000)).storage, (0, 1000 - age))
    cache.put("in-use", bytes(1000))
    cache.evict_entries(2500)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["in-use", "newer"]


def test_task_key_depends_on_argument_content():
    def compute_key(*arguments):
        return Task(np.mean, *arguments).key

    assert compute_key(SharedValue(np.arange(3)), 1) == compute_key(SharedValue(np.arange(3)), 1)
    other_keys = [
        compute_key(SharedValue(np.arange(1, 4)), 1),
        compute_key(SharedValue(np.arange(3.0)), 1),
        compute_key(SharedValue(np.arange(3)), 2),
    ]
    assert len({compute_key(SharedValue(np.arange(3)), 1), *other_keys}) == 4


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_flipped_bit_is_detected(tmp_path, size):
    cache = DiskCache(tmp_path)
    cache_ref = cache.put("key", np.arange(size))
    original = cache_ref.storage.read_bytes()
    for offset in (0, 8, 16, 24, len(original) // 2, len(original) - 1):
        cache_ref.storage.write_bytes(original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :])
        assert cache.find("key", verify=True) is None
        with pytest.raises(CacheEntryLostError):
            cache_ref.load()


def test_eviction_is_not_repeated_within_its_interval(tmp_path):
    cache = DiskCache(tmp_path)
    for key in ("first", "second"):
        os.utime(cache.put(key, 0).storage, (0, 0))
        cache.evict_entries_if_due(0)
    assert [path.stem for path in tmp_path.glob("*.entry")] == ["second"]
