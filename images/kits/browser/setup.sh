#!/bin/sh
set -eu
# Chromium's own sandbox cannot start inside another one.
# shellcheck disable=SC2016  # Debian's launcher expands this
echo 'export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox"' >/etc/chromium.d/aibox

# Where Playwright looks for `channel: "chrome"`, which is also the default of its MCP server.
mkdir -p /opt/google/chrome
ln -s /usr/bin/chromium /opt/google/chrome/chrome
