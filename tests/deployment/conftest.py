import pytest

from tests.deployment.kit import Kit


@pytest.fixture
def kit(lab):
    return Kit(lab)
