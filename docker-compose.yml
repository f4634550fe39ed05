# One machine, every role in its own container. See docs/deployment.md.
# The passwords go in .env beside this file, as letters and digits: they are part of URLs.

x-brainloop: &brainloop
  build: .
  restart: unless-stopped
  init: true
  stop_grace_period: 30s
  environment:
    BRAINLOOP_STORE: postgresql://brainloop:${POSTGRES_PASSWORD:?set it in .env}@postgres/brainloop
    BRAINLOOP_KAFKA: kafka:19092
    BRAINLOOP_CLICKHOUSE: http://brainloop:${CLICKHOUSE_PASSWORD:?set it in .env}@clickhouse:8123/brainloop
  volumes:
    - brainloop:/data
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8470/readyz')"]
    interval: 10s
    timeout: 8s
    start_period: 30s
  depends_on:
    postgres: {condition: service_healthy}

services:
  api:
    <<: *brainloop
    command: [up, --role, api, --role, worker, --host, 0.0.0.0]
    ports: ["127.0.0.1:8470:8470"]

  relay:
    <<: *brainloop
    command: [up, --role, relay]
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_healthy}

  projector:
    <<: *brainloop
    command: [up, --role, projector]
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_healthy}
      clickhouse: {condition: service_healthy}

  dashboard:
    <<: *brainloop
    command: [up, --role, dashboard, --host, 0.0.0.0, --port, "8471"]
    environment:
      BRAINLOOP_URL: http://api:8470
    volumes: []
    ports: ["127.0.0.1:8471:8471"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8471/_stcore/health')"]
      interval: 10s
      start_period: 30s
    depends_on:
      api: {condition: service_healthy}

  postgres:
    image: postgres:17.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: brainloop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=brainloop]
      interval: 5s
      start_period: 30s

  kafka:
    image: apache/kafka:4.2.0
    restart: unless-stopped
    # `make services` starts its broker from these settings too, with its own ports and folder.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_CLEANER_DEDUPE_BUFFER_SIZE: 16777216
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
    # Port 9092 is not published: this broker asks for no password, and it holds every event.
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 15s
      timeout: 30s
      start_period: 60s

  clickhouse:
    image: clickhouse/clickhouse-server:26.3
    restart: unless-stopped
    environment:
      CLICKHOUSE_DB: brainloop
      CLICKHOUSE_USER: brainloop
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?set it in .env}
    ulimits:
      nofile: 262144
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./services/clickhouse.xml:/etc/clickhouse-server/config.d/brainloop.xml:ro
    healthcheck:
      test: [CMD-SHELL, "clickhouse-client --user brainloop --query 'SELECT 1'"]
      interval: 5s
      start_period: 60s

volumes:
  brainloop:
  postgres:
  kafka:
  clickhouse:
