FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY gateway gateway
COPY email_connector email_connector
COPY profiles profiles
RUN python -m venv /opt/hap && /opt/hap/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/hap /opt/hap
# A new volume takes its owner from the image's folder.
RUN groupadd --gid 10001 hap && useradd --uid 10001 --gid hap --no-create-home hap && \
    install -d -o hap /var/lib/hap /var/lib/issuers /var/lib/mailboxes /var/lib/backups
ENV PATH=/opt/hap/bin:$PATH HAP_DATA_DIR=/var/lib/hap PYTHONUNBUFFERED=1
USER 10001
EXPOSE 8400
CMD ["hap-gateway", "serve", "--host", "0.0.0.0"]
