"""How long `mapae --help` takes, beside a bare interpreter. With --demo, the whole demo too.

Run with `uv run python benchmarks/startup.py`. It exits 1 if a target is missed.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

MAPAE = str(Path(sys.executable).with_name("mapae"))


def median_seconds(command: list[str], runs: int) -> float:
    subprocess.run(command, check=True, capture_output=True)  # fills caches, fetches the model
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main() -> int:
    cases = [
        ("python -c pass", [sys.executable, "-c", "pass"], 20, None),
        ("import typer", [sys.executable, "-c", "import typer"], 20, None),
        ("mapae --help", [MAPAE, "--help"], 20, 0.3),
    ]
    if "--demo" in sys.argv:
        cases.append(("mapae demo", [MAPAE, "demo"], 3, 180))
    missed = False
    for name, command, runs, target in cases:
        seconds = median_seconds(command, runs)
        missed |= target is not None and seconds > target
        goal = f", target {target} s" if target else ""
        print(f"{name:<16}{seconds:8.3f} s  (median of {runs}{goal})")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
