"""Build a folder that installs Mapae on a closed network: wheels, hashes, an SBOM, and a model.

Run it on the same kind of system, and the same Python version, as the target.
"""

import argparse
import hashlib
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from mapae.config import Config
from mapae.errors import MapaeError
from mapae.models.local.weights import DEFAULT_LOCAL, find_weights

ROOT = Path(__file__).resolve().parent.parent
EXTRAS = "local,postgres,temporal,a2a,otel"


def uv(*words):
    subprocess.run(["uv", "--quiet", *words], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)


def sha256(file):
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def add_wheels(folder, extras):
    chosen = ["--frozen", "--no-default-groups", *(f"--extra={extra}" for extra in extras)]
    wheels = folder / "wheels"
    with tempfile.TemporaryDirectory() as scratch:
        locked = Path(scratch, "locked.txt")
        uv("export", *chosen, "--no-emit-project", "--output-file", locked)
        pip = ["tool", "run", "--python", sys.executable, "pip", "--quiet", "wheel", "--no-deps"]
        uv(*pip, "--require-hashes", "--requirement", locked, "--wheel-dir", wheels)
        uv("build", "--wheel", "--out-dir", scratch)
        shutil.move(next(Path(scratch).glob("*.whl")), wheels)
    uv("export", *chosen, "--format=cyclonedx1.5", "--output-file", folder / "sbom.cdx.json")
    pins = [
        f"{'=='.join(wheel.name.split('-')[:2])} --hash=sha256:{sha256(wheel)}\n"
        for wheel in sorted(wheels.iterdir())
    ]
    (folder / "requirements.txt").write_text("".join(pins))


def add_model(folder, model):
    """A hub's model is laid out as the hub's cache is, so that its name works without the hub."""
    config = Config(models={"default": {"local": model}})
    name, file = find_weights(config, config.models["default"], print)
    place = folder / "models"
    if not Path(model).exists():
        place = place / f"models--{name.replace('/', '--')}" / "snapshots" / "bundle"
    place.mkdir(parents=True)
    shutil.copyfile(file, place / file.name)


def build(folder, extras, model):
    add_wheels(folder, extras)
    if model:
        add_model(folder, model)
    version = ".".join(platform.python_version_tuple()[:2])
    installer = (ROOT / "deploy/install.sh").read_text().replace("@PYTHON@", version)
    (folder / "install.sh").write_text(installer)
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    sums = [f"{sha256(file)}  {file.relative_to(folder)}\n" for file in files]
    (folder / "SHA256SUMS").write_text("".join(sums))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--extras", default=EXTRAS, help=f"by default {EXTRAS}")
    parser.add_argument(
        "--model", nargs="?", const=DEFAULT_LOCAL, help="a hub name or a GGUF; alone, the demo's"
    )
    given = parser.parse_args()
    folder = given.folder.absolute()
    if folder.exists():
        parser.error(f"{folder} exists already")
    folder.mkdir(parents=True)
    try:
        build(folder, [extra for extra in given.extras.split(",") if extra], given.model)
    except (MapaeError, OSError, subprocess.CalledProcessError) as error:
        shutil.rmtree(folder)
        sys.exit(f"The bundle was not built: {error}")
    print(f"Built {folder}. On the other side, run: sh {folder.name}/install.sh /opt/mapae")
    print(f"Send this by another way, the SHA-256 of SHA256SUMS: {sha256(folder / 'SHA256SUMS')}")


if __name__ == "__main__":
    main()
