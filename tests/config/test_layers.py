"""A project in a subfolder of another."""

from pathlib import PurePosixPath

from hypothesis import example, given
from hypothesis import strategies as st

from aibox.config.layers import ProjectTable, inherited_restrictions
from aibox.config.patterns import matcher

names = st.sampled_from(["a", "b", "key"])
parts = st.lists(names | st.sampled_from(["*", "k*", "**"]), min_size=1, max_size=3).map("/".join)
patterns = st.tuples(st.sampled_from(["", "/"]), parts, st.sampled_from(["", "/"])).map("".join)


def from_above(table, below):
    return inherited_restrictions(ProjectTable("", table, PurePosixPath(below)), [])


@example(["b/"], ["b", "a"], ["b", "key"])
@given(st.lists(patterns, max_size=3), st.lists(names, min_size=1, max_size=2), st.lists(names, min_size=1))
def test_what_is_hidden_from_the_top_is_hidden_from_a_subfolder(hide, below, path):
    from_top = matcher(hide)
    if path == below[: len(path)]:
        return  # this is no file
    common = next((at for at, name in enumerate(below) if name != path[at]), len(below))
    from_below = matcher(from_above({"hide": hide}, "/".join(below)).get("hide", []))
    if from_top("/".join(path), False):
        assert from_below("/".join([".."] * (len(below) - common) + path[common:]), False)


def test_only_restrictions_are_handed_down():
    table = {"hide": [".env"], "read_only": [".git/hooks", "web/legal", "docs"], "cpus": 1, "share": ["gh"]}
    assert from_above(table, "web") == {"hide": [".env"], "read_only": [".git/hooks", "legal"]}
