"""What a release stored opens whole in this one. Never write a kept database again."""

import shutil
from pathlib import Path

import alembic.command
import alembic.config
import pytest
import sqlalchemy as sa
import time_machine
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from support.cli import run_cli

from mapae import Runtime
from mapae.journal import migrations, tables
from mapae.testing import ScriptedModel

HERE = Path(__file__).parent

pytestmark = [
    pytest.mark.parametrize("release", sorted(f.parent.name for f in HERE.glob("*/mapae.db"))),
    pytest.mark.parametrize("storage", ["sqlite", "postgresql"], indirect=True),
]


@pytest.fixture
def project(release, storage, tmp_path):
    """A project with the release's key file. Its database is empty."""
    folder = Path(shutil.copytree(HERE / "project", tmp_path / "project"))
    (folder / ".mapae").mkdir()
    shutil.copy(HERE / release / "master.key", folder / ".mapae")
    if storage["url"].startswith("postgresql"):
        with (folder / "mapae.yaml").open("a") as config:
            config.write(f'storage: {{url: "{storage["url"]}"}}\n')
    return folder


def copy_at_its_revision(file, engine):
    """Gives `engine` the schema and rows that the release would have stored there."""
    kept, schema = sa.create_engine(f"sqlite:///{file}", poolclass=sa.NullPool), sa.MetaData()
    with kept.connect() as source, engine.begin() as target:
        config = alembic.config.Config(attributes={"connection": target})
        config.set_main_option("script_location", str(Path(migrations.__file__).parent))
        alembic.command.upgrade(config, MigrationContext.configure(source).get_current_revision())
        schema.reflect(target, only=lambda name, _: name != "alembic_version")
        for table in schema.sorted_tables:
            if rows := source.execute(table.select()).mappings().all():
                target.execute(table.insert(), rows)


async def test_a_kept_database_opens_verifies_and_resumes(release, project, storage):
    shutil.copytree(HERE / release, project / ".mapae", dirs_exist_ok=True)
    file = project / ".mapae" / "mapae.db"
    if storage["url"].startswith("postgresql"):
        engine = sa.create_engine(storage["url"], poolclass=sa.NullPool)
        copy_at_its_revision(file, engine)
        file.unlink()
    else:
        engine = sa.create_engine(f"sqlite:///{file}", poolclass=sa.NullPool)
    assert run_cli("audit", "verify", cwd=project).returncode == 0
    model = ScriptedModel(["보냈습니다."])
    async with Runtime.open(project / "mapae.yaml", models={"default": model}) as runtime:
        [pending] = await runtime.approvals("park")
        assert pending.signed == ["lee"]
        assert pending.arguments == {"phone": "010-****-5678", "amount": 39000}
        await runtime.approve(pending.call, "park")
        done = await runtime.wait(pending.run)
        with time_machine.travel(pending.at):  # a memory expires
            [memory] = await runtime.memory.entries(await runtime.users.get("kim"))
    assert (done.content, [receipt.status for receipt in done.receipts]) == ("보냈습니다.", ["ok"])
    assert (project / "ledger").read_text() == "010-1234-5678 39000\n"
    assert "저는 강남점을 주로 써요." in [message.content for message in model.requests[0].messages]
    assert memory.value == "서울 강남점"
    assert run_cli("audit", "verify", cwd=project).returncode == 0
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


async def test_a_kept_backup_restores(release, project):
    restored = run_cli("restore", str(HERE / release / "backup.db"), cwd=project)
    assert restored.returncode == 0, restored.stderr
    model = ScriptedModel(["보냈습니다."])
    async with Runtime.open(project / "mapae.yaml", models={"default": model}) as runtime:
        [unknown] = await runtime.approvals("park")
        assert unknown.arguments == {"phone": "010-****-5678", "amount": 39000}
        for approver in ("lee", "park"):
            await runtime.resolve(unknown.call, approver, done=True)
        done = await runtime.wait(unknown.run)
    assert done.content == "보냈습니다."
    assert not (project / "ledger").exists()  # a restored change is never sent again
    assert "저는 강남점을 주로 써요." in [message.content for message in model.requests[0].messages]
    assert run_cli("audit", "verify", cwd=project).returncode == 0
