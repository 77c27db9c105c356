#!/bin/sh
# Runs before Postgres: makes the secrets on the first start, then runs its arguments.
# Each program mounts only its own secrets.
set -eu

random() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }

# Written last, so that an interrupted first start begins again.
if [ ! -s /secrets/postgres/password ]; then
  for role in gateway simulator; do
    random >"/secrets/postgres/$role-password"
    echo "*:*:*:$role:$(cat "/secrets/postgres/$role-password")" >"/secrets/$role/pgpass"
    chmod 600 "/secrets/$role/pgpass"
    chown "$PROGRAM_UID" "/secrets/$role/pgpass"
  done
  random >/secrets/simulator/token
  echo "EMAIL_MCP_TOKEN=$(cat /secrets/simulator/token)" >/secrets/gateway/connectors.env
  random >/secrets/postgres/password
fi

# Postgres's image takes a half-made cluster for a finished one. Our database is the last thing that
# it makes, and the first with an id of five digits. A cluster without one never held our data.
if [ -n "${PGDATA:-}" ] && [ -e "$PGDATA/PG_VERSION" ]; then
  databases=$(find -L "$PGDATA" -maxdepth 2 -path "$PGDATA/base/?????*" -o -path "$PGDATA/pg_tblspc/*")
  if [ -z "$databases" ]; then
    echo "The first start was interrupted, so Postgres is set up again."
    find "$PGDATA" -mindepth 1 -delete
  fi
fi

exec "$@"
