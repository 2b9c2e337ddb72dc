"""Detached programs on a machine that uses both runtimes."""


def test_an_id_works_from_a_folder_that_is_set_to_the_other_runtime(machine, shop, blog):
    del machine.env["AIBOX_RUNTIME"]
    machine.configure(f'runtime = "docker"\n[projects."{shop.path}"]\nruntime = "bwrap"\n')
    name = shop.aibox("--detach", "run", "cat").stdout.strip()
    try:
        blog.aibox("send", name, "hello")
        assert [item["id"] for item in blog.json("ps")["programs"]] == [name]
        blog.aibox("stop", name)
        assert blog.aibox("attach", name, code=143).stdout == "hello\nhello\n"
    finally:
        shop.aibox("stop")
