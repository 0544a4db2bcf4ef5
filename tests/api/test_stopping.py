"""A listener stops cleanly, whatever its loop is doing at that moment."""

import os
import socket
import time

import pytest
from flask import Flask
from waitress.trigger import trigger

from bpmn_iot.api import listener


def test_it_stops_while_a_reply_has_just_woken_its_loop(monkeypatch):
    def pull_late(self):
        os.write(self.trigger, b"x")
        # The loop has woken, and gets time to close this pipe too early.
        time.sleep(0.1)
        os.write(self.trigger, b"x")

    monkeypatch.setattr(trigger, "_physical_pull", pull_late)
    with listener.bind("127.0.0.1", 0, None) as bound:
        address = bound.getsockname()
        with listener.serving(Flask(__name__), bound):
            pass
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
