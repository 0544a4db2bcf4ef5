import pytest

from bpmn_iot import Engine, VirtualClock
from support.pipelines import package
from writes.plant import Valves


@pytest.fixture
def valves():
    return Valves()


@pytest.fixture(params=["memory", "sqlite"])
def deployed(request, tmp_path, valves):
    """Gives an engine with these diagrams, whose device `valves` is the stub."""
    store = None if request.param == "memory" else tmp_path / "state.db"
    with Engine(store, VirtualClock()) as engine:
        engine.stub("valves", valves)

        def deploy(*diagrams):
            for each in diagrams:
                engine.deploy(package(each))
            return engine

        yield deploy
