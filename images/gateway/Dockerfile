# The gateway's programs. aibox's own part, with Squid's settings, comes from the toolbox.
# It starts from the sandboxes' own public image, so that there is nothing more to pull.
ARG NODE_VERSION=24
FROM node:${NODE_VERSION}-bookworm

# Squid reads all its error pages from one folder.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates socat squid \
 && ln -s /run/gateway/refused.txt /usr/share/squid/errors/templates/ERR_AIBOX_REFUSED

LABEL aibox.role=image
ENTRYPOINT []
