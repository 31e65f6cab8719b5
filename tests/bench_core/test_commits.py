import pytest

from bench_core.commits import Site, hashes_in


@pytest.mark.parametrize(
    "version",
    ["9c7ba4b", "9C7BA4B", "2.5.0a0+git9c7ba4b", "v1.2-14-g9c7ba4b", "0.2.dev20260301+9c7ba4b", "main@9c7ba4b"],
)
def test_a_hash_is_found_in_a_version(version):
    assert hashes_in(version)[0] == "9c7ba4b"


@pytest.mark.parametrize(
    ("origin", "link"),
    [
        ("https://github.com/o/r", "https://github.com/o/r/commit/c"),
        ("https://user:token@github.com/o/r.git/", "https://github.com/o/r/commit/c"),
        ("git@gitlab.example.com:group/sub/r.git", "https://gitlab.example.com/group/sub/r/commit/c"),
        ("ssh://git@git.example.com:2222/o/r", "https://git.example.com/o/r/commit/c"),
        ("http://127.0.0.1:3001/o/r", "http://127.0.0.1:3001/o/r/commit/c"),
        ("https://x.googlesource.com/r", "https://x.googlesource.com/r/+/c"),
        ("git@bitbucket.org:o/r.git", "https://bitbucket.org/o/r/commits/c"),
        ("https://example.com/a)>|b", "https://example.com/a%29%3E%7Cb/commit/c"),
        ("/srv/code", None),
        ("file:///srv/code", None),
        ("", None),
    ],
)
def test_a_commits_link_follows_from_the_repositorys_address(origin, link):
    site = Site.of(origin)
    assert (site and site.commit("c")) == link
