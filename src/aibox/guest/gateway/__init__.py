"""The gateway: a container beside a sandbox, where Squid applies the allowlist and a relay adds API keys."""

NAME = "aibox-gateway"  # as the sandbox knows it
PROXY_PORT = 3128
RELAY_PORT = 3129
CONTROL = "/run/gateway/control"  # a socket that only the host reaches, through the engine
