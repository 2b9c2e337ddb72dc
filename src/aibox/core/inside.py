"""Where things are, as seen from inside any sandbox."""

HOME = "/home/aibox"
BIN = "/.aibox/bin"
TOOLBOX = "/.aibox/toolbox"  # on Docker, the volume that BIN is a link into
SYSTEM = "/.aibox/system"  # in an image that is not the stock one: Node, git and what else it may lack
AGENTS = "/.aibox/agents"
TOOLS = "/.aibox/tools"
PROFILE = "/.aibox/profile"
LOGINS = "/.aibox/logins"
GATEWAY = "/.aibox/gateway"  # its socket and its authority
LAYOUT = "/.aibox/layout"
DOCKER = "/.aibox/docker"  # the socket and the log of its own engine
SSH_AGENT = "/.aibox/ssh-agent"
SERVICES = "/.aibox/services"  # those of the kits, a JSON file each
SERVICE_LOGS = "/var/log/aibox"
RUN = "/run/aibox"  # empty at each start
SUDO = f"{RUN}/sudo"  # the socket of aibox's own sudo, where a sandbox needs that
# Where systems list the authorities that they trust.
CA_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
DOTFILES = f"{RUN}/dotfiles"  # a link to the user's settings, as the last run brought them

ENTER = f"{BIN}/aibox-enter"
GUEST = f"{BIN}/aibox-guest"

# A shared sidecar finds a sandbox at HOSTNAME.ALIAS_DOMAIN. No container's own name or host name has a dot.
ALIAS_DOMAIN = "sandbox.internal"
SUBNET_PREFIX = 28  # of each sandbox's own network
GATEWAY_ADDRESS, GATEWAY_PORT = "127.77.0.1", 3128  # where the relay to the gateway listens, as a proxy

# The ids that a nested sidecar's user namespace has outside it, far above those of any machine's users.
# The first stands in for the user, if that is root.
NESTED_ROOT, NESTED_IDS = 1_900_000_000, 65536

OWN_KERNEL = "AIBOX_OWN_KERNEL"  # set in a sandbox that has an `oci_runtime`, from its entrypoint on
IN_A_POD = "pod"  # its value on Kubernetes
# Names a file descriptor, on which a program waits for the host's word before it changes anything.
GATE, GO, NO_GO = "AIBOX_GATE", b"aibox-go\n", b"aibox-no\n"
CHANNEL = "AIBOX_CHANNEL"  # names the socket of the run's channel to the host, if it has one
# Set if the run has checkpoints: to CHECKPOINT_TAKEN for its own agent, else to a number for each agent.
CHECKPOINTS, CHECKPOINT_TAKEN = "AIBOX_CHECKPOINT_STATE", "taken"
PART_OF_REPOSITORY = "AIBOX_PART_OF_REPOSITORY"  # set if the project is a linked worktree or a subfolder
AROUND = "AIBOX_AROUND"  # in a workspace: the folder above the project, if that is its own

# The backlog of a listener that leads out of the sandbox. By this mark it is not taken for a server there.
OWN_BACKLOG = 127


def is_nested_id(number: int) -> bool:
    """Whether a uid or gid is that of a container's user other than root."""
    return 0 < number - NESTED_ROOT < NESTED_IDS
