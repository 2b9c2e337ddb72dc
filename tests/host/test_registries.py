from aibox.host import registries


def test_registries_come_from_the_users_files_and_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".npmrc").write_text(
        "\ufeff@firm:registry = https://firm.test/npm/\r\n; registry=https://old.test\r\nproxy=http://proxy.test\r\n"
    )
    (tmp_path / ".pip").mkdir()
    (tmp_path / ".pip/pip.conf").write_text(
        "[global]\nextra-index-url =\n  https://a.test\n  https://b.test\n"
    )
    found = registries.configured(
        {"NPM_CONFIG_REGISTRY": "https://npm.test", "UV_INDEX": "x=https://uv.test"}
    )
    assert found["npm"] == ["https://npm.test", "https://firm.test/npm/"]
    assert {"https://uv.test", "https://a.test", "https://b.test"} <= set(found["pypi"])
