import pytest

from aibox.backup.command import read_maps
from aibox.core.errors import UsageError


def test_a_map_is_read_as_a_person_types_it(tmp_path, monkeypatch):
    here = tmp_path.resolve()
    (here / "old").symlink_to(here / "new")
    monkeypatch.setenv("HOME", str(here))
    monkeypatch.chdir(here)
    assert read_maps(["/a=b/=~/c"]) == [["/a=b", f"{here}/c"]]
    assert read_maps(["old=new"]) == [[f"{here}/old", f"{here}/new"]]
    assert read_maps(["/x=old"]) == [["/x", f"{here}/new"]]


@pytest.mark.parametrize("texts", [["/a"], ["=/a"], ["/a="], ["/a/=/a"], ["/a=/c", "/b=/c"]])
def test_a_wrong_map_is_a_usage_error(texts):
    with pytest.raises(UsageError):
        read_maps(texts)


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        (["restore", "gone.tar.zst"], 1, "cannot restore gone.tar.zst: No such file"),
        (["restore", "."], 2, "aibox migrate FOLDER"),
        (["migrate", "."], 2, "none of Claude's data"),
    ],
)
def test_a_wrong_path_is_named_before_any_engine_is_asked(offline, args, code, cause):
    assert cause in offline.aibox(*args, code=code).stderr
