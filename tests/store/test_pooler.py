"""A store behind a connection pooler."""

from contextlib import ExitStack

import psycopg
import pytest

from bpmn_iot.store import open_store
from bpmn_iot.store.database import StoreError
from support.pgbouncer import pooled
from support.postgres import PASSWORD
from support.served import relay
from support.servers import Cluster


@pytest.mark.parametrize("idle_sessions", [0, 2, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {"pool_mode": "transaction"},
        {"pool_mode": "transaction", "server_round_robin": 1},
        {"pool_mode": "statement"},
    ],
)
def test_a_pooler_that_shares_sessions_is_refused_and_left_clean(postgres, settings, idle_sessions):
    with pooled(postgres, **settings) as url:
        with ExitStack() as others:
            for _ in range(idle_sessions if settings["pool_mode"] == "transaction" else 0):
                others.enter_context(psycopg.connect(url)).execute("SELECT 1")
        with pytest.raises(StoreError, match="pool_mode = session") as caught:
            open_store(url)
        with psycopg.connect(url, autocommit=True) as other:
            left = "SELECT current_setting('enable_seqscan'), to_regnamespace('bpmn_iot')"
            assert other.execute(left).fetchall() == [("on", None)]
    assert PASSWORD not in str(caught.value)


def test_a_cluster_works_through_a_pooler_in_session_mode(postgres, tmp_path):
    session_mode = pooled(postgres, pool_mode="session", default_pool_size=30)
    with session_mode as url, Cluster(tmp_path, url) as cluster:
        a, b = cluster.start("a", "b")
        a.deploy(relay("PT0.1S"))
        started = b.start()
        a.await_state(started)
        assert b.instance(started)["state"] == "COMPLETED"
