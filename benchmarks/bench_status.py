"""`aibox status` with ten sandboxes running, and with forty."""

from benchmarks.harness import Contender, command, compare, fresh_machine


def run():
    with fresh_machine() as machine:
        projects = [machine.project(f"shop-{number}") for number in range(40)]
        first, target = projects[0], 8
        baseline = Contender(
            "`docker exec CONTAINER true`", command(first, "docker", "exec", first.container, "true")
        )
        for count in (10, 40):
            for project in projects[:count]:
                project.run("true")
            status = Contender("`aibox status`", command(first, "aibox", "status"), target=target)
            exec_time, status_time = compare(f"{count} sandboxes running", baseline, status, rounds=9)
            target = round(2.5 * status_time / exec_time, 1)
