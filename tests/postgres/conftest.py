import pytest
from support import postgres


@pytest.fixture
def url():
    """A database with nothing in it, not even tables."""
    return postgres.shared().new_database()


@pytest.fixture(scope="session")
def bouncers():
    started = []
    yield started
    for bouncer in started:
        bouncer.close()


@pytest.fixture
def pooled(url, bouncers):
    """That database, behind PgBouncer in transaction mode."""
    if not bouncers:
        bouncers.append(postgres.PgBouncer(postgres.shared()))
    return bouncers[0].in_front_of(url)


@pytest.fixture(params=["url", "pooled"], ids=["direct", "pooled"])
def either(request):
    return request.getfixturevalue(request.param)
