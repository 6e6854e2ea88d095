"""Runs the `bench_*` functions in the `bench_*.py` files of this directory, and prints a Markdown table.

Each function takes a temporary directory and yields `Measurement`s. By default, those of `bench_headline.py` run.
`all` runs the others, and any other argument those whose file or function name contains it.
"""

import importlib
import sys
import tempfile
import time
import traceback
from pathlib import Path

STATUS_LABELS = {True: "met", False: "**missed**", None: ""}
DEFAULT_FILTER = "headline"


def iter_benchmarks(name_filters):
    """Yield the benchmark functions that `name_filters` select."""
    for path in sorted(Path(__file__).parent.glob("bench_*.py")):
        module = importlib.import_module(f"tests.benchmarks.{path.stem}")
        for name, benchmark in vars(module).items():
            if name.startswith("bench_") and any(
                DEFAULT_FILTER not in path.stem if name_filter == "all" else name_filter in f"{path.stem} {name}"
                for name_filter in name_filters
            ):
                yield benchmark


def main(name_filters):
    """Run the selected benchmarks. One that fails does not stop the others, but makes the exit status 1."""
    if not (benchmarks := list(iter_benchmarks(name_filters or [DEFAULT_FILTER]))):
        sys.exit(f"No benchmark's name contains {' or '.join(name_filters)}.")
    print("| What | Measured | Target | |\n|---|---|---|---|")
    failed_names = []
    for benchmark in benchmarks:
        start_time = time.perf_counter()
        try:
            with tempfile.TemporaryDirectory() as directory:
                for measurement in benchmark(Path(directory)):
                    status = STATUS_LABELS[measurement.meets_target]
                    cells = (measurement.name, measurement.value, measurement.target, status)
                    print(f"| {' | '.join(cells)} |", flush=True)
        except Exception:
            traceback.print_exc()
            failed_names.append(benchmark.__name__)
        print(f"{benchmark.__name__} took {time.perf_counter() - start_time:.0f} s", file=sys.stderr)
    if failed_names:
        sys.exit(f"Failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    main(sys.argv[1:])
