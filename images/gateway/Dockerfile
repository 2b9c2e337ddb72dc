# The gateway. It starts from the sandboxes' own public image, so that there is nothing more to pull.
ARG NODE_VERSION=24
FROM node:${NODE_VERSION}-bookworm

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates python3 socat squid

COPY squid.conf /etc/aibox/
COPY refused.txt /usr/share/squid/errors/templates/ERR_AIBOX_REFUSED
COPY lib /.aibox/lib
RUN python3 -m compileall -q /.aibox/lib

LABEL aibox.role=image
ENTRYPOINT ["/usr/bin/python3", "-I", "-S", "/.aibox/lib", "gateway.server"]
