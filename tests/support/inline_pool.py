"""A worker pool whose tasks run in the scheduler's dispatch threads."""

from engine.runtime.disk_cache import CacheRef


class InlinePool:
    is_remote = False

    def __init__(self, cache):
        self.cache, self.size, self.errors = cache, 1, []

    def open(self):
        return self.size

    def acquire_worker(self):
        return self

    def run(self, call, on_progress):
        if self.errors:
            raise self.errors.pop()
        return self.cache.put(call.key, call.function(*call.map_cache_refs(CacheRef.load).arguments))

    def kill(self):
        pass
