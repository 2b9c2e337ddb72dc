import json
import os

from aibox.environment.inside import services


def service(folder, ready):
    (folder / "db.json").write_text(json.dumps({"command": "true", "ready": ready, "folder": str(folder)}))
    return services.Service(folder / "db.json", folder, dict(os.environ))


def test_a_service_that_never_gets_ready_is_given_up_on(tmp_path):
    assert service(tmp_path, "test -e db.json").wait_ready() == ""
    for check in ("false", "exec sleep 100"):
        assert f"db is not ready after 0.1 s: see {tmp_path}/db.log" in service(tmp_path, check).wait_ready(
            0.1
        )
