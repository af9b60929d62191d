import json
import os
import shutil
import subprocess
from pathlib import Path

from support import needs

from mapae.config.loader import load

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_the_compose_file_is_valid_and_gives_its_project_what_it_reads(monkeypatch):
    compose = needs(shutil.which("docker-compose"), "needs docker-compose")
    printed = subprocess.check_output(
        [compose, "--profile", "vllm", "config", "--format", "json"],
        cwd=DEPLOY,
        env=os.environ | {"POSTGRES_PASSWORD": "secret"},
    )
    services = json.loads(printed)["services"]
    assert not services["vllm"]["networks"].keys() & services["postgres"]["networks"].keys()
    for name, value in services["worker"]["environment"].items():
        monkeypatch.setenv(name, value)
    config = load(DEPLOY / "project/mapae.yaml")
    volumes = {v["target"] for v in services["worker"]["volumes"] if v["type"] == "volume"}
    assert volumes == {config.storage.folder, f"{config.storage.folder}-keys"}
    assert config.engine.temporal.partition(":")[0] in services
