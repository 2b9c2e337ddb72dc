"""What closing private networks costs, against an open network, and what an imported port does."""

import itertools

from benchmarks.harness import Contender, command, compare, fresh_machine
from tests.network.outside import Site, serving
from tests.support.internet import PUBLIC

NETS = ("open", "internet")


def run():
    with (
        fresh_machine() as machine,
        serving(Site(PUBLIC, machine.root)) as public,
        serving(Site("127.0.0.1", machine.root)) as local,
    ):
        projects = {net: machine.project(net) for net in NETS}
        tables = (f'[projects."{project.path}"]\nnet = "{net}"\n' for net, project in projects.items())
        imports = machine.project("imports")
        machine.configure(
            f'net = "open"\n{"".join(tables)}[projects."{imports.path}"]\nhost_ports = [{local.port}]'
        )

        def each(*argv, stopped=False):
            for net, project in projects.items():
                before = command(project, "aibox", "stop") if stopped else lambda: None
                work = command(project, "aibox", "run", *argv)
                yield Contender(net, work, before)

        def new(net):
            fresh = (machine.project(f"{net}-{number}") for number in itertools.count())
            return Contender(net, lambda: next(fresh).aibox("--net", net, "run", "true"))

        compare("Enter a running sandbox", *each("true"), rounds=30)
        compare("Start a stopped one", *each("true", stopped=True), rounds=7)
        compare("Make a new one", *map(new, NETS), rounds=5)
        curl = "curl -sf -H 'Connection: close' 'http://{}:{}/[1-100]/hello' >/dev/null"
        imported = command(imports, "aibox", "run", "sh", "-c", curl.format("localhost", local.port))
        compare(
            "A run that makes 100 small requests, each on a new connection",
            *each("sh", "-c", curl.format(PUBLIC, public.port)),
            Contender("to an imported port", imported),
            rounds=9,
        )
