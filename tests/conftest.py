import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from foretree.cli import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is not part of the project."""
    folder = os.environ.get("FORETREE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FORETREE_DATA does not name the folder of public data sets")
    return Path(folder)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `foretree` in an empty folder, and gives what it printed or its error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.showwarning", print)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["foretree", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or capsys.readouterr().out

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)
