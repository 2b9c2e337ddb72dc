"""Build an image on this machine's engine, and push it to a registry, for a runtime that cannot build."""

from aibox.config.folders import Folders
from aibox.config.model import Settings
from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.core.names import hash6
from aibox.core.plan import Plan
from aibox.core.ui import Ui
from aibox.runtimes.docker import endpoint, images
from aibox.runtimes.docker.build_network import BuildNetwork
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.sidecars import DockerSidecars
from aibox.runtimes.docker.toolbox import Toolbox


def publish(folders: Folders, settings: Settings, ui: Ui, plan: Plan) -> str:
    """Returns its name there. The tag is the image's id, so no node can have an older one of that name."""
    engine, registry = Engine(endpoint.resolve(None), folders.namespace), str(settings.registry)
    builder = images.Images(engine, folders, ui)
    sidecars = DockerSidecars(engine, builder, Toolbox(engine, builder, folders, settings), folders, ui)
    built = BuildNetwork(engine, builder, sidecars, folders).builder(plan).ensure(images.planned(plan.image))
    tag = built.rpartition(":")[2][:16]
    name, pushed = f"{registry}:{tag}", folders.cache / "pushed" / f"{hash6(registry)}-{tag}"
    with folders.lock("push"):
        if not pushed.exists():
            engine.api.tag(built, registry, tag)
            try:
                failure = builder.push(name)
            finally:
                engine.api.remove_image(name)  # the tag alone, which would keep `update` from clearing it
            if failure:
                raise AiboxError(
                    f"cannot push the sandbox's image to {registry}",
                    "Nothing was run. Check the `registry` setting, and log in with `docker login`.",
                    log=failure,
                )
            write_whole(pushed, b"")
    return name
