import pytest

from aibox.backup.inside.draft import Maps
from aibox.core.errors import AiboxError


@pytest.mark.parametrize(
    ("pairs", "path", "mapped"),
    [
        ([("/a/app", "/b")], "/a/app", "/b"),
        ([("/a/app", "/b")], "/a/app/sub", "/b/sub"),
        ([("/a/app", "/b")], "/a/apple", "/a/apple"),
        ([("/a", "/x"), ("/a/b", "/y")], "/a/b/c", "/y/c"),
        ([("/code", "/code/work")], "/code/shop", "/code/work/shop"),
        ([("/a", "/b"), ("/a", "/b")], "/a", "/b"),
        ([("/", "/mnt")], "/a", "/mnt/a"),
    ],
)
def test_a_map_respects_path_boundaries_and_applies_once(pairs, path, mapped):
    maps = Maps.of(pairs)
    assert maps.apply(path) == maps.apply(mapped) == mapped


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([("/a", "/a")], "to itself"),
        ([("/a", "/x"), ("/a", "/y")], "collide"),
        ([("/a", "/x"), ("/b", "/x")], "collide"),
        ([("/a", "/b"), ("/b", "/a")], "collide"),
        ([("/a", "/b/c"), ("/b", "/d")], "collide"),
    ],
)
def test_maps_that_are_identical_or_collide_are_refused(pairs, cause):
    with pytest.raises(AiboxError, match=cause):
        Maps.of(pairs)


def test_only_the_named_field_of_a_line_is_rewritten():
    line = rb'{"cwd":"/a/x","text":"in /a, {\"cwd\":\"/a\"}","n":1.50} ' + b"\xff\n"
    assert Maps.of([("/a", '/é"')]).rewrite(line, "cwd") == line.replace(b"/a/x", r"/é\"/x".encode())
