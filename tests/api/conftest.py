import pytest

import perfmodel


@pytest.fixture(scope="session")
def devices():
    return perfmodel.devices()
