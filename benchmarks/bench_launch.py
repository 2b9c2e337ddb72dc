"""Getting into a sandbox, against `docker exec CONTAINER true` and against the peers."""

from functools import partial

from benchmarks.harness import Contender, command, compare, fill, fresh_machine, memory
from benchmarks.peers import DevContainer, Distrobox
from tests.support.machine import docker
from tests.support.setups import daily_user
from tests.support.waiting import until

FILES = 5000


def run():
    with fresh_machine() as machine:
        machine.configure('env = { NODE_ENV = "development" }\nmemory = "4g"\n')
        daily_user(machine.home)
        (machine.home / ".gitconfig").write_text("[user]\nname = A\n[alias]\nco = checkout\n")
        (machine.home / ".npmrc").write_text("ignore-scripts=true\n")
        shop = fill(machine.project("shop"), FILES)
        shop.aibox("init", "--yes")
        shop.run("true")
        image = docker("inspect", "--format={{.Image}}", shop.container)
        tag = docker("inspect", "--format={{index .RepoTags 0}}", image)
        peers = devcontainer, distrobox = DevContainer(machine, tag), Distrobox(machine, tag)
        enter = command(shop, "aibox", "run", "true")
        baseline = Contender(
            "`docker exec CONTAINER true`", command(shop, "docker", "exec", shop.container, "true")
        )

        # Once, since it installs packages for most of a minute.
        first = Contender(distrobox.name, partial(distrobox.make, shop))
        compare("Make a new one, once", baseline, first, rounds=1, warm_up=False)
        devcontainer.make(shop)

        compare(
            "Enter a running sandbox",
            baseline,
            Contender("`aibox run true`", enter, target=1.2),
            Contender(
                "`aibox run cat`, from a pipe", command(shop, "sh", "-c", 'echo | "$0" run cat', "aibox")
            ),
            *(Contender(peer.name, partial(peer.enter, shop)) for peer in peers),
            Contender("`aibox --help`", command(shop, "aibox", "--help"), target=4),
            rounds=40,
        )
        memory("An idle sandbox", shop.status["memory_bytes"], 20)
        compare(
            "Start a stopped one",
            baseline,
            Contender("`aibox stop`", command(shop, "aibox", "stop")),
            Contender("`aibox run true`", enter, target=5),
            *(Contender(peer.name, partial(peer.start, shop), partial(peer.stop, shop)) for peer in peers),
            rounds=5,
        )
        _with_hide(machine)
        _new(machine, baseline, devcontainer)


def _new(machine, baseline, peer):
    fresh = []

    def clone():
        fresh.append(fill(machine.project(f"new-{len(fresh)}"), FILES))

    compare(
        "Make a new one",
        baseline,
        Contender("`aibox run true`", lambda: command(fresh[-1], "aibox", "run", "true")(), clone, target=10),
        Contender(peer.name, lambda: peer.make(fresh[-1])),
        rounds=5,
    )


def _with_hide(machine):
    app = machine.project("app")
    machine.configure(
        f'{machine.config_file.read_text()}[projects."{app.path}"]\nhide = [".env*", "*.pem"]\n'
    )
    for number in range(FILES):
        (folder := app.path / f"src/{number // 10}").mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.js").touch()
    (app.path / ".env").touch()
    git = "git -c user.name=A -c user.email=a@example.com -c gc.auto=0"
    command(app, "sh", "-c", f"git init -q && git add src && {git} commit -qm first")()
    enter = command(app, "aibox", "run", "true")
    enter()
    edit = "date +%N >src/0/new && mv src/0/new src/0/0.js"
    commit = f"{edit} && {git} commit -qam next"

    def after(line):
        """The run before saves its end in the background, and a launch within that moment waits for it."""
        until(lambda: not any(machine.state_folder.glob("checkpoints/*/runs/*")))
        command(app, "sh", "-c", line)()

    compare(
        f"Enter one that has `hide`, with {FILES:,} files",
        Contender(
            "`docker exec CONTAINER true`",
            command(app, "docker", "exec", app.container, "true"),
            partial(after, "true"),
        ),
        Contender("with nothing changed", enter, partial(after, "true"), target=1.2),
        Contender("after an edit", enter, partial(after, edit), target=1.2),
        Contender("after a commit", enter, partial(after, commit), target=1.2),
        Contender("while the last run's end is being saved", enter, command(app, "sh", "-c", commit)),
    )
