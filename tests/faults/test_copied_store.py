"""A store's file that was parted from its -wal file says so, and no other file does."""

import shutil
from contextlib import closing

import apsw
import pytest
from click.testing import CliRunner

from bpmn_iot import Engine, StoreError, VirtualClock
from bpmn_iot.cli import main
from bpmn_iot.store import checkpoints, open_store, transfer
from bpmn_iot.store.sqlite import PAGE_BYTES
from support.pipelines import package
from support.served import working
from support.servers import LocalServer


@pytest.fixture
def store(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
def engine(store):
    with Engine(store, VirtualClock()) as engine:
        engine.deploy(package(working()))
        engine.start("p")
        yield engine


def copied(store, *suffixes, name="copy.db"):
    for suffix in ("", *suffixes):
        shutil.copy(f"{store}{suffix}", store.with_name(name + suffix))
    return store.with_name(name)


def instances(store):
    with Engine(store, VirtualClock()) as engine:
        return len(engine.instances())


def assert_refused(copy):
    before = copy.read_bytes()
    for use in (Engine, lambda copy: LocalServer(copy).__enter__()):
        with pytest.raises(StoreError, match=r"without its -wal file.*bpmn-iot store accept"):
            use(copy)
    assert copy.read_bytes() == before


def test_a_file_alone_is_refused_until_its_log_is_beside_it(store, engine):
    assert_refused(copied(store))
    assert instances(copied(store, "-wal")) == 1


def test_an_operator_can_accept_it_as_it_is(store, engine):
    done = CliRunner().invoke(main, ["store", "accept", str(copy := copied(store))])
    assert done.exit_code == 0 and "1 deployment and 0 instances" in done.output
    assert instances(copy) == 0


def test_a_torn_copy_cannot_be_accepted(store, engine):
    with closing(apsw.Connection(str(store))) as connection:
        sql = "SELECT rootpage FROM sqlite_schema WHERE name = 'deployment'"
        ((page,),) = connection.execute(sql).fetchall()
    with (copy := copied(store)).open("r+b") as file:
        file.seek((page - 1) * PAGE_BYTES)
        file.write(bytes(PAGE_BYTES))
    with pytest.raises(StoreError, match="is damaged"):
        transfer.accept(str(copy))
    assert_refused(copy)


def test_it_shows_after_any_number_of_checkpoints_and_other_programs(store, engine, monkeypatch):
    monkeypatch.setattr(checkpoints, "PAGES_PER_CHECKPOINT", 50)
    for _ in range(40):
        engine.start("p", {"text": "x" * 20_000})
        assert_refused(copied(store))
    assert store.with_name("state.db-wal").stat().st_size < store.stat().st_size / 2
    transfer.backup(str(store), str(store.with_name("backup.db")))
    assert_refused(copied(store))
    with Engine(store, VirtualClock()) as other:
        other.start("p")
    assert_refused(copied(store))


def test_backups_and_a_closed_file_are_whole(store, engine):
    transfer.backup(str(store), str(ours := store.with_name("backup.db")))
    with closing(apsw.Connection(str(store))) as connection:
        connection.execute("VACUUM INTO ?", (str(theirs := store.with_name("vacuumed.db")),))
    engine.close()
    assert [instances(each) for each in (ours, theirs, copied(store))] == [1, 1, 1]


def test_another_program_may_fold_in_the_log_of_a_crash(store, engine):
    with closing(apsw.Connection(str(crashed := copied(store, "-wal")))) as connection:
        connection.execute("SELECT * FROM meta").fetchall()
    assert not checkpoints.has_log(crashed) and instances(crashed) == 1


def test_a_crash_in_the_middle_of_a_checkpoint_is_no_copy(store, engine):
    with closing(apsw.Connection(str(store))) as connection:
        connection.execute("PRAGMA user_version = 1")
    open_store(str(crashed := copied(store, "-wal"))).close()
    assert instances(crashed) == 1


def test_a_file_whose_tables_are_all_in_its_log_is_not_taken_for_a_new_store(store):
    with closing(apsw.Connection(str(store))) as as_in_the_first_release:
        as_in_the_first_release.execute("PRAGMA journal_mode = WAL").fetchall()
        as_in_the_first_release.execute("CREATE TABLE meta (version)")
        copy = copied(store)
    with pytest.raises(StoreError, match=r"lacks all its commits.*delete this file"):
        Engine(copy)
