"""Times each feature through each interface, at its usual size and ten times that. Linux only.

Usage: uv run python benchmarks/interfaces.py [--seed N] [--only NAME ...] [--scale 1 10]

It prints the Markdown table of docs/benchmarks.md. A wrong result shows there as `failed`, and
makes the exit status 1.
"""

import argparse
import asyncio
import json
import multiprocessing
import shutil
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from random import Random
from statistics import median_low

from interface_cases import model
from interface_cases.clients import CLIENTS, Cli, Client
from interface_cases.features import FEATURES
from interface_cases.meter import Cost
from interface_cases.project import SIZES, Project, write_project

from mapae import Runtime
from mapae.testing import ScriptedServer

MAX_REPEATS, REPEAT_MS = 4, 250
"""A case is repeated until it has used this much CPU, not counting its first use."""
ONCE_MS = 1000
"""A case that takes more runs only once."""


async def prepare(folder: Path, url: str, seed: int, scale: int) -> Project:
    from mapae.server.auth.tokens import TokenStore

    project, hour = await write_project(folder, url, seed, scale), timedelta(hours=1)
    async with Runtime.open(folder / "mapae.yaml") as runtime:
        issue = TokenStore(runtime.config, runtime.store).issue
        tokens = {
            user: await issue("token", user, hour, can_decide=True) for user in runtime.config.users
        }
        tokens["agent"] = await issue("token", "kim", hour)
    (folder / "tokens").write_text(json.dumps(tokens))
    return project


async def measure(client: Client, name: str, project: Project, seed: int) -> Cost:
    random, costs = Random(f"{seed} {name}"), []
    while len(costs) < (1 if isinstance(client, Cli) else MAX_REPEATS):
        costs.append(await client.meter.measure(FEATURES[name].use(client, project, random)))
        if sum(cost.cpu_ms for cost in costs[1:]) > REPEAT_MS or costs[0].cpu_ms > ONCE_MS:
            break
    cpu, peak, stall = zip(*(costs[1:] or costs), strict=True)
    return Cost(median_low(cpu), max(peak), max(stall))


async def use(interface: str, project: Project, names: list[str], seed: int) -> dict[str, str]:
    """Return each feature's cell in the table."""
    cells = {}
    async with CLIENTS[interface](project.folder) as client:
        for name in names:
            try:
                cost = await measure(client, name, project, seed)
                shown = cost[:2] if isinstance(client, Cli) else cost  # it has no other users
                cells[name] = " / ".join(f"{figure:,.0f}" for figure in shown)
            except Exception:
                traceback.print_exc()
                cells[name] = "failed"
            print(f"x{project.scale} {interface} {name}: {cells[name]}", file=sys.stderr)
    return cells


def use_a_copy(interface: str, project: Project, names: list[str], seed: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as name:
        copy = shutil.copytree(project.folder, Path(name, "project"))
        return asyncio.run(use(interface, replace(project, folder=copy), names, seed))


def main(seed: int, scales: list[int], names: list[str], interfaces: list[str]) -> bool:
    costs = {}
    # Each interface gets a new process, so that the Python API's memory is its own.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with pool, ScriptedServer(model.reply, context=131_072) as server:
        for scale in scales:
            with tempfile.TemporaryDirectory() as folder:
                project = asyncio.run(prepare(Path(folder), server.url, seed, scale))
                for interface in interfaces:
                    methods = set(dir(CLIENTS[interface]))
                    offered = [name for name in names if methods & set(FEATURES[name].needs)]
                    job = offered and pool.submit(use_a_copy, interface, project, offered, seed)
                    costs[scale, interface] = job.result() if job else {}
                    server.requests.clear()
    print(f"| Seed {seed} | Size | {' | '.join(interfaces)} |\n|{'---|' * (len(interfaces) + 2)}")
    for name in names:
        _, title, unit, _ = FEATURES[name]
        for scale in scales:
            size = SIZES[unit] * scale
            cells = [title * (scale == scales[0]), f"{size:,} {unit[:-1] if size == 1 else unit}"]
            cells += [costs[scale, one].get(name, "") for one in interfaces]
            print(f"| {' | '.join(cells)} |")
    return all("failed" not in cells.values() for cells in costs.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="the seed of all inputs")
    parser.add_argument(
        "--scale", type=int, nargs="+", default=[1, 10], help="times the usual size"
    )
    choices = [*FEATURES, *CLIENTS]
    parser.add_argument(
        "--only", nargs="+", default=[], choices=choices, metavar="NAME", help=", ".join(choices)
    )
    options = parser.parse_args()
    picked = (
        [name for name in group if name in options.only] or list(group)
        for group in (FEATURES, CLIENTS)
    )
    sys.exit(not main(options.seed, options.scale, *picked))
