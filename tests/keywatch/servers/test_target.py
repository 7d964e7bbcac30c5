import pytest

from keywatch.servers.target import Address, Login, parse_address_map, parse_url


@pytest.mark.parametrize(
    ("url", "shown", "login"),
    [
        ("redis://cache", "redis://cache:6379", Login()),
        ("  REDIS://Cache:7000/ ", "redis://cache:7000", Login()),
        ("cache:7000/3", "redis://cache:7000/3", Login()),
        ("valkeys://ann:p%40ss@[::1]/0", "rediss://[::1]:6379/0", Login("ann", "p@ss")),
        ("redis://:p@s/s#w?d@cache", "redis://cache:6379", Login("", "p@s/s#w?d")),
        ("redis://secret@cache", "redis://cache:6379", Login("", "secret")),
        ("redis://cache?password=a+b&db=2", "redis://cache:6379/2", Login("", "a+b")),
        ("unix://:pw@/run/redis.sock?db=1", "unix:///run/redis.sock?db=1", Login("", "pw")),
        ("redis+sentinel://s1/shop/2", "redis+sentinel://s1:26379/shop/2", Login()),
    ],
)
def test_urls_are_read_as_people_paste_them(url, shown, login):
    target = parse_url(url)
    assert (target.url, target.login) == (shown, login)
    assert parse_url(shown).url == shown


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://:hunter2@cache", "must start with redis://"),
        ("redis://:hunter2@cache:99999", "port must be between"),
        ("redis://:hunter2", "address must look like"),
        ("redis://cache:hunter2", "address must look like"),
        ("redis://:hunter2@cache/abc", "database in the URL must be a number"),
        ("redis://cache?hunter2=1", "option that is not known"),
        ("rediss://cache?ssl_ca_certs=/hunter2", "option that is not known"),
    ],
)
def test_a_bad_url_names_the_cause_and_not_the_password(url, cause):
    with pytest.raises(ValueError, match=cause) as error:
        parse_url(url)
    assert "hunter2" not in str(error.value)


def test_a_target_does_not_print_its_password():
    assert "hunter2" not in repr(parse_url("redis://:hunter2@cache?sentinel_password=hunter2"))


def test_address_maps_take_any_arrow_and_separator():
    assert parse_address_map("a:1=b:2, c -> d:4\n\n") == {Address("a", 1): ("b", 2), Address("c", 6379): ("d", 4)}
