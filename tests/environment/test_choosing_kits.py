"""Choosing kits, as `plan` shows it, with no engine."""


def test_kits_come_from_the_config_and_the_options(offline):
    shop, own = offline.project("shop"), offline.home / ".config/aibox/kits/python"
    for folder in (own, shop.path / "tools"):
        folder.mkdir(parents=True)
        (folder / "kit.toml").write_text(f"env.{folder.name.upper()} = 1")
    offline.configure('kits = ["python", "./tools"]')

    plan = offline.json("-C", shop.path, "plan", "--kit", "postgres", "--kit", "python")
    assert plan["kits"] == ["python", str(shop.path / "tools"), "postgres"]
    assert {"PYTHON", "TOOLS"} <= set(plan["variables"]), "the user's own python comes before the shipped one"


def test_an_unknown_kit_gets_the_nearest_name(offline):
    shop = offline.project("shop")
    assert "Did you mean postgres?" in shop.aibox("--kit", "postgre", "run", "true", code=2).stderr
    (shop.path / "kit.toml").touch()
    assert "holds the whole project" in shop.aibox("--kit", ".", "run", "true", code=2).stderr
