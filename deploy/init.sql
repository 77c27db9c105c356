-- A role and a schema for each program. The gateway cannot read the people's real replies, and
-- the simulator cannot read keys. A role's own schema comes first in its search path.
\set gateway_password `cat /secrets/postgres/gateway-password`
\set simulator_password `cat /secrets/postgres/simulator-password`

REVOKE ALL ON SCHEMA public FROM PUBLIC;

CREATE ROLE gateway LOGIN PASSWORD :'gateway_password';
CREATE SCHEMA gateway AUTHORIZATION gateway;

CREATE ROLE simulator LOGIN PASSWORD :'simulator_password';
CREATE SCHEMA simulator AUTHORIZATION simulator;
