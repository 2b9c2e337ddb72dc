#!/bin/sh
set -eu
# Debian's own cluster would lie in the system folders, which do not outlive the container.
pg_lsclusters --no-header | while read -r version name _; do
  pg_dropcluster "$version" "$name"
done
install -d -m 1777 /var/run/postgresql
