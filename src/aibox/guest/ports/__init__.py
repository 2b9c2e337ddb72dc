"""A sandbox's ports, from the inside: what listens on them, and how the host gets through to them.

images/proxy/Caddyfile spells out the first three names too.
"""

DOMAIN = "aibox.localhost"
# The proxy finds a sandbox at LABEL.ALIAS_DOMAIN. No container's own name or host name has a dot.
ALIAS_DOMAIN = "sandbox.internal"
RELAY_PORT = 1  # no dev server wants it: browsers refuse it
SUBNET_PREFIX = 28  # of each sandbox's own network
PORTS_HEADER = "Aibox-Ports"  # on the relay's own pages: the ports that are open
