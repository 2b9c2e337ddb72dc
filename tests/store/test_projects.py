import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aibox.core.names import hash6
from aibox.store import layout
from aibox.store.inside import projects


@pytest.fixture
def label(tmp_path):
    def of(path, workspace=None):
        projects.claim(tmp_path, path)
        return projects.host_label(tmp_path, path, workspace)

    return of


@pytest.mark.parametrize(
    ("name", "best"),
    [
        ("shop", "shop"),
        ("My App (v2.0)", "my-app-v2-0"),
        (".dotfiles_", "dotfiles"),
        ("Café Straße", "cafe-strasse"),
        ("xn--shop", "xn-shop"),
        ("商店", "project-abc123"),
        ("a" * 62 + "-b", "a" * 62),
    ],
)
def test_a_label_reads_like_the_folder(name, best):
    assert next(projects.label_candidates(name, "abc123")) == best


@given(st.text() | st.text("ab-", min_size=55, max_size=80))
def test_every_candidate_is_a_valid_label(name):
    for candidate in itertools.islice(projects.label_candidates(name, "abc123"), 4):
        assert re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", candidate) and len(candidate) <= 63


def test_the_first_of_two_keeps_the_short_label(label):
    given = ["shop", f"shop-{hash6('/b/shop')}"]
    assert [label("/a/shop"), label("/b/shop")] == given
    assert [label("/b/shop"), label("/a/shop")] == given[::-1]


def test_workspaces_and_projects_do_not_collide(label):
    assert label("/a/shop", "fix") == "shop-fix"
    assert label("/b/shop") != "shop" and label("/a/shop") == "shop"
    assert label("/a/shop-fix") == f"shop-fix-{hash6('/a/shop-fix')}"
    assert label("/a/shop-api") == "shop-api"
    assert label("/a/shop", "api") == f"shop-api-{hash6('/a/shop')}"
    assert label("/" + "long" * 30, "fix").endswith("lon-fix")


def test_racing_projects_get_labels_of_their_own(label):
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(label, [f"/{number}/shop" for number in range(8)]))) == 8


def test_a_damaged_record_is_made_again(label, tmp_path):
    label("/a/shop")
    (tmp_path / layout.state("/a/shop") / "host").write_bytes(b"\xff.evil")
    assert label("/a/shop") == "shop"


def test_a_restored_project_gives_up_a_label_that_another_has_got_since(label, tmp_path):
    tree = tmp_path / "restored"
    projects.claim(tree, "/a/shop")
    projects.host_label(tree, "/a/shop", "fix")
    label("/b/shop")
    projects.free_host_labels(tmp_path, tree, "/a/shop")
    kept = [record.read_text() for record in tree.rglob("host")]
    assert kept == ["shop-fix"]
