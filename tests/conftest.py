import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture
def lab(tmp_path):
    from tests.support.lab import Lab

    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture(params=["horizontal", "decentralized"])
def mode(request):
    return request.param
