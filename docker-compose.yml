# `docker compose up` prints the example agent's key on its first start. See docs/reference/deployment.md.
name: hap-gateway

x-program: &program
  build: .
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    entrypoint: [sh, /deploy/secrets.sh, docker-entrypoint.sh]
    command: [postgres]
    environment:
      PGDATA: /var/lib/postgresql/data
      POSTGRES_DB: hap
      POSTGRES_PASSWORD_FILE: /secrets/postgres/password
      PROGRAM_UID: "10001"
    volumes:
      - ./deploy/secrets.sh:/deploy/secrets.sh:ro
      - postgres-data:/var/lib/postgresql/data
      - postgres-secrets:/secrets/postgres
      - gateway-secrets:/secrets/gateway
      - simulator-secrets:/secrets/simulator
    healthcheck:
      # Over TCP, which Postgres opens only once the image has set it up.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, postgres]
      interval: 2s
      retries: 60

  # Makes the programs' roles, shares profiles/ with the gateway, and ends.
  setup:
    image: postgres:17
    entrypoint: [sh, /deploy/setup.sh]
    command: []
    tmpfs: [/var/lib/postgresql/data]
    environment:
      PGHOST: postgres
      PGPORT: "5432"
      PGUSER: postgres
      PROGRAM_UID: "10001"
    volumes:
      - ./deploy:/deploy:ro
      - ./profiles:/profiles
      - postgres-secrets:/secrets/postgres:ro
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck: {disable: true} # its exit status says how it went

  simulator:
    <<: *program
    command:
      - sh
      - -c
      - EMAIL_MCP_TOKEN=$$(cat /secrets/simulator/token) exec email-mcp serve --host 0.0.0.0 --port 8401
    environment:
      DATABASE_URL: postgresql://simulator@postgres:5432/hap
      PGPASSFILE: /secrets/simulator/pgpass
      HAP_DATA_DIR: /var/lib/hap
      HAP_TRUSTED_ISSUERS: "@/var/lib/issuers/issuers.txt"
      HAP_RETENTION_DAYS: ${HAP_RETENTION_DAYS:-}
      EMAIL_MODE: ${EMAIL_MODE:-simulation}
      EMAIL_IMAP_URL: ${EMAIL_IMAP_URL:-}
      EMAIL_SMTP_URL: ${EMAIL_SMTP_URL:-}
      EMAIL_PASSWORD: ${EMAIL_PASSWORD:-}
      EMAIL_FROM: ${EMAIL_FROM:-}
      EMAIL_SMTP_PASSWORD: ${EMAIL_SMTP_PASSWORD:-}
      EMAIL_SENT_FOLDER: ${EMAIL_SENT_FOLDER:-}
      EMAIL_AUTHSERV_ID: ${EMAIL_AUTHSERV_ID:-}
      EMAIL_SIGNATURE: ${EMAIL_SIGNATURE:-}
      EMAIL_QUOTE: ${EMAIL_QUOTE:-}
      EMAIL_DOCUMENTS_DIR: ${EMAIL_DOCUMENTS_DIR:-}
      EMAIL_SENT_COPY: ${EMAIL_SENT_COPY:-}
      EMAIL_OAUTH_CLIENT_ID: ${EMAIL_OAUTH_CLIENT_ID:-}
      EMAIL_OAUTH_CLIENT_SECRET: ${EMAIL_OAUTH_CLIENT_SECRET:-}
      EMAIL_OAUTH_TENANT: ${EMAIL_OAUTH_TENANT:-}
      EMAIL_OAUTH_AUTHORIZE_URL: ${EMAIL_OAUTH_AUTHORIZE_URL:-}
      EMAIL_OAUTH_TOKEN_URL: ${EMAIL_OAUTH_TOKEN_URL:-}
      EMAIL_OAUTH_SCOPE: ${EMAIL_OAUTH_SCOPE:-}
    volumes:
      - simulator-data:/var/lib/hap
      - simulator-secrets:/secrets/simulator:ro
      - issuers:/var/lib/issuers:ro
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8401/healthz')"]
      interval: 3s
      retries: 40

  # Runs each mailbox that `hap-gateway mailbox add` makes. See docs/reference/mailboxes.md.
  mailboxes:
    <<: *program
    command: [hap-gateway, mailbox, run, --host, 0.0.0.0]
    env_file:
      - {path: mailboxes.env, required: false}
    environment:
      HAP_DATA_DIR: /var/lib/hap
      HAP_MAILBOXES_FILE: /var/lib/mailboxes/mailboxes.json
      # The file that the gateway writes, and that each mailbox trusts.
      HAP_PUBLISH_ISSUERS_TO: /var/lib/issuers/issuers.txt
      HAP_RETENTION_DAYS: ${HAP_RETENTION_DAYS:-}
    volumes:
      - mailboxes-data:/var/lib/hap
      - mailboxes-list:/var/lib/mailboxes
      - issuers:/var/lib/issuers:ro
    healthcheck:
      # Unhealthy while a mailbox cannot start.
      test: [CMD, grep, -qx, "{}", /var/lib/mailboxes/mailboxes.problems.json]
      interval: 5s
      retries: 24

  gateway:
    <<: *program
    command:
      [hap-gateway, serve, --example, --host, 0.0.0.0, --port, "8400", --workers, "${GATEWAY_WORKERS:-1}"]
    environment:
      DATABASE_URL: postgresql://gateway@postgres:5432/hap
      PGPASSFILE: /secrets/gateway/pgpass
      HAP_DATA_DIR: /var/lib/hap
      HAP_PROFILES_DIR: /etc/hap/profiles
      HAP_PUBLIC_URL: ${HAP_PUBLIC_URL:-http://127.0.0.1:8400}
      HAP_ALLOWED_ORIGINS: ${HAP_ALLOWED_ORIGINS:-}
      HAP_PUBLISH_ISSUERS_TO: /var/lib/issuers/issuers.txt
      HAP_CONNECTORS_ENV: /secrets/gateway/connectors.env
      HAP_MAILBOXES_FILE: /var/lib/mailboxes/mailboxes.json
      HAP_MAILBOXES_HOST: mailboxes
      HAP_RETENTION_DAYS: ${HAP_RETENTION_DAYS:-}
      EMAIL_MCP_URL: http://simulator:8401/mcp
    working_dir: /var/lib/backups # where a command puts a file, such as a backup
    ports: ["127.0.0.1:8400:8400"]
    volumes:
      - ./profiles:/etc/hap/profiles
      - backups:/var/lib/backups
      - gateway-data:/var/lib/hap
      - gateway-secrets:/secrets/gateway:ro
      - mailboxes-list:/var/lib/mailboxes
      - issuers:/var/lib/issuers
    depends_on:
      setup: {condition: service_completed_successfully}
      simulator: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8400/readyz')"]
      interval: 5s
      retries: 24

volumes:
  postgres-data:
  postgres-secrets:
  gateway-data:
  gateway-secrets:
  backups:
  simulator-data:
  simulator-secrets:
  mailboxes-data:
  mailboxes-list:
  issuers:
