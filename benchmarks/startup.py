"""How long `mapae --help` and a one-call `mapae run` take. With --demo, the whole demo too.

Run with `uv run python benchmarks/startup.py`. It exits 1 if a target is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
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


def run_cpu_seconds(runs: int) -> float:
    """Returns the median CPU time of a run with one tool call, whose model replies at once."""
    sys.path.append(str(Path(__file__).with_name("peers")))
    import model
    import task
    from mapae_process import Project

    times = []
    with tempfile.TemporaryDirectory() as folder, model.running() as url:
        project = Project(url, Path(folder, "mapae"), records=0)
        for number in range(1 + runs):  # the first creates the journal
            before = sum(os.times()[2:4])
            said, _ = project.command("run", task.request(1, number), "--user", "kim").communicate()
            assert task.answer(1) in said, said
            times.append(sum(os.times()[2:4]) - before)
    return statistics.median(times[1:])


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
    print(f"mapae run       {run_cpu_seconds(5):8.3f} s  (of CPU, median of 5)")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
