"""Slips that aibox points out. They are the same on each runtime, and this one is the quicker."""


def test_a_mistyped_workspace_and_a_backup_in_a_project_are_pointed_out(shop):
    shop.aibox("create", "--workspace", "feat")
    assert "There is also feat" in shop.aibox("create", "--workspace", "feta").stderr
    assert f"in the project {shop.path}, whose sandbox can read" in shop.aibox("backup", ".").stderr
    asking = {"_AIBOX_COMPLETE": "complete_bash", "COMP_WORDS": "aibox work diff fea", "COMP_CWORD": "3"}
    assert shop.aibox(env=asking).stdout.split() == ["feat"]
