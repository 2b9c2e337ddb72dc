import pytest

from aibox.core.names import Project, Sandbox, distinct_names, hash6


def named(*places):
    return [*distinct_names(Sandbox(Project(path), name) for path, name in places).values()]


def test_only_projects_that_share_a_name_get_their_hashes():
    one, two = hash6("/a/shop"), hash6("/b/shop")
    assert named(("/a/shop", None), ("/a/shop", "fix"), ("/b/shop", None), ("/blog", None)) == [
        f"shop-{one}",
        f"shop-{one}-fix",
        f"shop-{two}",
        "blog",
    ]


@pytest.mark.parametrize(
    "places",
    [
        [("/shop", "fix"), ("/shop-fix", None)],
        [("/a/店", None), ("/b/店", None)],
        [("/a/shop", None), ("/b/Shop", None), (f"/shop-{hash6('/a/shop')}", None)],
    ],
)
def test_two_sandboxes_never_show_under_one_name(places):
    assert len(set(named(*places))) == len(places)


@pytest.mark.parametrize(
    ("folder", "name", "slug"),
    [
        ("My_Shop.2", "my-shop-2", "my-shop-2"),
        ("お店 データ", "お店-データ", "------"),
        ("Cafe\u0301", "café", "cafe-"),
        ("दुकान", "दुकान", "-----"),
        ("a\u202e\x1b\udce9", "a---", "a---"),
    ],
)
def test_a_name_keeps_its_folders_script_and_the_container_keeps_its_name(folder, name, slug):
    sandbox = Sandbox(Project(f"/{folder}"), "fix")
    assert sandbox.name == f"{name}-fix"
    assert sandbox.container("aibox") == f"aibox-{slug}-{hash6(f'/{folder}')}-fix"
    assert f"{slug}-fix" in sandbox.aliases
