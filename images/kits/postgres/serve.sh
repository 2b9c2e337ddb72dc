#!/bin/sh
# Run the server, and make its data on the first start.
set -eu
set -- /usr/lib/postgresql/*/bin
PATH=$1:$PATH
# A new workspace's home is not given ~/.local/share, so each starts with a database of its own.
home=$HOME/.local/share/postgresql
mkdir -p "$home"

# Postgres refuses to run as root, which the sandbox's user may be.
if [ "$(id -u)" = 0 ]; then
  chmod o+x "$HOME" "$HOME/.local" "$HOME/.local/share"
  chown -R postgres: "$home"
  exec setpriv --reuid postgres --regid postgres --clear-groups "$0"
fi

if [ ! -d "$home/data" ]; then
  # It gets its name only once it is whole, so a stop in the middle does no harm.
  rm -rf "$home/new"
  initdb --pgdata "$home/new" --username postgres --auth trust --encoding UTF8 --locale C.UTF-8 --no-sync
  printf '%s\n' 'CREATE ROLE aibox SUPERUSER LOGIN' 'CREATE DATABASE aibox OWNER aibox' |
    postgres --single -F -D "$home/new" postgres
  sync --file-system "$home/new"
  mv "$home/new" "$home/data"
fi

# After a restart, another process may have the id that these name.
pgrep -x postgres >/dev/null || rm -f "$home/data/postmaster.pid" /var/run/postgresql/.s.PGSQL.*
chmod 700 "$home/data"
exec postgres -D "$home/data"
