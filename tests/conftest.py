import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is not part of the project."""
    folder = os.environ.get("FORETREE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FORETREE_DATA does not name the folder of public data sets")
    return Path(folder)
