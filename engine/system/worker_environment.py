"""Environment variables for the engine and worker processes."""

WORKER_ENVIRONMENT = {
    # Prevents an engine.py or random.py in the working directory from shadowing our modules.
    "PYTHONSAFEPATH": "1",
    # Workers are the only parallelism, which also makes floating-point sums independent of the worker count.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    # Reusing freed memory, and huge pages, save most page faults: about a tenth of a job's time on a virtual machine.
    "GLIBC_TUNABLES": f"glibc.malloc.mmap_threshold={32 << 20}:glibc.malloc.trim_threshold={256 << 20}"
    ":glibc.malloc.hugetlb=1",
    # Arrow's allocator reserves 1 GB by default, all of which counts against `ulimit -v`.
    "MIMALLOC_ARENA_RESERVE": "64MiB",
}
