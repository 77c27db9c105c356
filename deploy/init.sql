-- A role and a schema for each program. The gateway cannot read the people's real replies, and
-- the simulator cannot read keys. A role's own schema comes first in its search path.
-- This runs at each start, and makes only what is missing.
SET client_min_messages = warning;
\set gateway_password `cat /secrets/postgres/gateway-password`
\set simulator_password `cat /secrets/postgres/simulator-password`
SELECT to_regrole('gateway') IS NULL AS no_gateway, to_regrole('simulator') IS NULL AS no_simulator \gset

REVOKE ALL ON SCHEMA public FROM PUBLIC;

\if :no_gateway
CREATE ROLE gateway LOGIN PASSWORD :'gateway_password';
\endif
CREATE SCHEMA IF NOT EXISTS AUTHORIZATION gateway;

\if :no_simulator
CREATE ROLE simulator LOGIN PASSWORD :'simulator_password';
\endif
CREATE SCHEMA IF NOT EXISTS AUTHORIZATION simulator;
