#!/bin/sh
# Makes the secrets on the first start, then runs its arguments. Each program mounts only its own.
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

exec "$@"
