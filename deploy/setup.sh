#!/bin/sh
# Runs as root at each `docker compose up`, once Postgres answers. Running it again does no harm.
set -eu

PGPASSWORD=$(cat /secrets/postgres/password)
export PGPASSWORD
has_database=$(psql -tAc "SELECT 1 FROM pg_database WHERE datname = 'hap'")
[ -n "$has_database" ] || createdb hap
psql --quiet --set ON_ERROR_STOP=1 --file /deploy/init.sql hap

# The gateway's user is not yours. Through its group it may read these files, whatever your umask,
# and add one. What it has written becomes yours.
share() {
  chown -R "$(stat -c %u /profiles):$PROGRAM_UID" /profiles &&
    chmod -R g+rX /profiles &&
    find /profiles -type d -exec chmod g+w {} +
}
share || echo "profiles/ could not be shared with the gateway. Let group $PROGRAM_UID read and write it."
