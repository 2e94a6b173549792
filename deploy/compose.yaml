# PostgreSQL → Debezium on Connect → headgate → Kafka, on one machine. See docs/tasks/deploy.md.
# One broker and a published password make this a pipeline to try things on, not to keep data in.
name: headgate

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=10GB]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: example-only
    volumes:
      - ./shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which stays closed until shop.sql has run.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 5s
      start_period: 1m

  kafka:
    image: apache/kafka:4.3.2
    environment:
      CLUSTER_ID: aGVhZGdhdGUtY29tcG9zZQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data

  headgate:
    build: ..
    image: headgate
    pull_policy: build
    # Variables rather than flags, so that the health check and `docker compose exec` see them too.
    environment:
      HEADGATE_KAFKA: kafka:9092
      HEADGATE_LISTEN: 0.0.0.0:9192
      HEADGATE_ADVERTISE: headgate
      HEADGATE_REGISTRY_LISTEN: 0.0.0.0:9191
      HEADGATE_ADMIN: 0.0.0.0:9190
      HEADGATE_ADMIN_TOKEN: ${HEADGATE_ADMIN_TOKEN:?put a token in deploy/.env, as docs/tasks/deploy.md shows}
      HEADGATE_POLICIES: /etc/headgate/policies
      HEADGATE_POSTGRES: postgresql://postgres:example-only@postgres:5432/shop
    volumes:
      - ./policies:/etc/headgate/policies:ro
    ports:
      - 127.0.0.1:9190:9190
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 768m
    stop_grace_period: 30s
    restart: unless-stopped
    # headgate waits for Kafka by itself, and is healthy only once Kafka answers.
    depends_on: [kafka]

  connect:
    image: quay.io/debezium/connect:3.7.1.Final
    environment:
      BOOTSTRAP_SERVERS: kafka:9092
      GROUP_ID: connect
      CONFIG_STORAGE_TOPIC: connect-config
      OFFSET_STORAGE_TOPIC: connect-offsets
      STATUS_STORAGE_TOPIC: connect-status
      CONNECT_CONFIG_STORAGE_REPLICATION_FACTOR: 1
      CONNECT_OFFSET_STORAGE_REPLICATION_FACTOR: 1
      CONNECT_STATUS_STORAGE_REPLICATION_FACTOR: 1
      HEAP_OPTS: -Xmx2g
    ports:
      - 127.0.0.1:8083:8083
    depends_on:
      headgate: {condition: service_healthy}

  # Registers the connector, and exits. Doing so again changes nothing.
  register:
    image: curlimages/curl:8.11.1
    entrypoint: [curl]
    command: >-
      --silent --show-error --fail --retry 150 --retry-delay 2 --retry-all-errors
      --request PUT --json @/connector.json http://connect:8083/connectors/shop/config
    volumes:
      - ./connector.json:/connector.json:ro
    depends_on:
      postgres: {condition: service_healthy}
      connect: {condition: service_started}

volumes:
  postgres:
  kafka:
