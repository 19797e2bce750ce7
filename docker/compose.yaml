# Three brokers, PostgreSQL, and a Headrace that moves the topic `orders` of each broker into a table.
# For trying things out: the brokers have no login, and listen on this machine's loopback alone.
#
# Each server gets its own command, so an image only has to hold the programs.
name: headrace

# A quick start and a small heap count for more here than the brokers' top speed.
x-java: &java
  JDK_JAVA_OPTIONS: -Xmx768m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true

services:
  headrace:
    image: headrace
    pull_policy: never
    environment:
      HEADRACE_CONFIG: /etc/headrace.toml
      PG_PASSWORD: &password ${PG_PASSWORD:-headrace}
    configs: [{ source: headrace, target: /etc/headrace.toml }]
    ports: ["127.0.0.1:9464:9464"]
    stop_grace_period: 30s
    depends_on:
      seed: { condition: service_completed_successfully }

  # Headrace never creates a topic.
  seed:
    image: headrace
    pull_policy: never
    entrypoint: [python, /etc/seed.py]
    command: []
    environment:
      HEADRACE_TEST_KAFKA_URL: kafka://kafka:19092
      HEADRACE_TEST_PULSAR_URL: pulsar://pulsar:6650?admin_url=http://pulsar:8080
      HEADRACE_TEST_NATS_URL: nats://nats:4222
      HEADRACE_TEST_POSTGRES_URL: postgresql://headrace@postgres/postgres
      PGPASSWORD: *password
    configs: [{ source: seed, target: /etc/seed.py }]
    depends_on: [kafka, pulsar, nats, postgres]

  kafka:
    image: ${HEADRACE_TEST_KAFKA_IMAGE:-apache/kafka:4.4.0}
    environment: *java
    entrypoint: [sh, -ec]
    command:
      - |
        java -cp '/opt/kafka/libs/*' kafka.tools.StorageTool format --ignore-formatted \
          --cluster-id aGVhZHJhY2UtY29tcG9zZQ --config /etc/kafka.properties
        exec java -cp '/opt/kafka/libs/*' kafka.Kafka /etc/kafka.properties
    configs: [{ source: kafka, target: /etc/kafka.properties }]
    volumes: ["kafka:/var/lib/kafka/data"]
    ports: ["127.0.0.1:9092:9092"]

  pulsar:
    image: ${HEADRACE_TEST_PULSAR_IMAGE:-apachepulsar/pulsar:4.2.4}
    environment: *java
    entrypoint: [java]
    command: >-
      -cp /pulsar/lib/*
      --add-opens=java.base/java.io=ALL-UNNAMED
      --add-opens=java.base/java.nio=ALL-UNNAMED
      --add-opens=java.base/java.util.zip=ALL-UNNAMED
      --add-opens=java.base/jdk.internal.misc=ALL-UNNAMED
      --add-opens=java.base/jdk.internal.platform=ALL-UNNAMED
      --add-opens=java.base/sun.net=ALL-UNNAMED
      --add-opens=java.base/sun.nio.ch=ALL-UNNAMED
      --add-opens=java.management/sun.management=ALL-UNNAMED
      --add-opens=jdk.management/com.sun.management.internal=ALL-UNNAMED
      org.apache.pulsar.PulsarStandaloneStarter --config /etc/pulsar.conf --no-functions-worker --no-stream-storage
    configs: [{ source: pulsar, target: /etc/pulsar.conf }]
    volumes: ["pulsar:/pulsar/data"]
    ports: ["127.0.0.1:6650:16650", "127.0.0.1:8080:8080"]

  nats:
    image: ${HEADRACE_TEST_NATS_IMAGE:-nats:2.15.3-alpine}
    entrypoint: [nats-server]
    command: [--jetstream, --store_dir, /data]
    volumes: ["nats:/data"]
    ports: ["127.0.0.1:4222:4222"]

  postgres:
    image: ${HEADRACE_TEST_POSTGRES_IMAGE:-postgres:15.17-bookworm}
    user: postgres
    environment:
      PGDATA: /var/lib/postgresql/data
      PG_PASSWORD: *password
    entrypoint: [sh, -ec]
    command:
      - |
        if [ ! -e "$$PGDATA/PG_VERSION" ]; then
          printf %s "$$PG_PASSWORD" >/tmp/password
          initdb --username=headrace --pwfile=/tmp/password --auth=scram-sha-256 --encoding=UTF8 --locale=C
          echo 'host all all all scram-sha-256' >>"$$PGDATA/pg_hba.conf"
        fi
        exec postgres --listen_addresses='*' --unix_socket_directories=/tmp
    stop_signal: SIGINT
    volumes: ["postgres:/var/lib/postgresql/data"]
    ports: ["127.0.0.1:5432:5432"]

volumes: { kafka: {}, pulsar: {}, nats: {}, postgres: {} }

configs:
  seed:
    file: seed.py

  headrace:
    content: |
      metrics = "0.0.0.0:9464"
      drain_timeout = "25s"
      pipelines = "1..4"
      # Off loopback the default is verify-full, and this PostgreSQL has no TLS.
      sink = "postgresql://headrace:$${PG_PASSWORD}@postgres/postgres?sslmode=disable"

      [ingests.kafka]
      source = "kafka://kafka:19092/orders"
      table = "kafka_orders"

      [ingests.pulsar]
      source = "pulsar://pulsar:6650/orders?admin_url=http://pulsar:8080"
      table = "pulsar_orders"

      [ingests.nats]
      source = "nats://nats:4222/orders"
      table = "nats_orders"

  kafka:
    content: |
      process.roles=broker,controller
      node.id=1
      controller.quorum.voters=1@127.0.0.1:9093
      controller.listener.names=CONTROLLER
      # A client is told where to connect next, so containers and this machine each need a listener.
      listeners=INSIDE://0.0.0.0:19092,OUTSIDE://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      advertised.listeners=INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      inter.broker.listener.name=INSIDE
      log.dirs=/var/lib/kafka/data
      offsets.topic.num.partitions=1
      offsets.topic.replication.factor=1
      transaction.state.log.replication.factor=1
      transaction.state.log.min.isr=1

  pulsar:
    content: |
      clusterName=standalone
      advertisedAddress=pulsar
      brokerServicePort=6650
      # Two listeners, as for Kafka.
      advertisedListeners=inside:pulsar://pulsar:6650,outside:pulsar://127.0.0.1:6650
      internalListenerName=inside
      bindAddresses=outside:pulsar://0.0.0.0:16650
      webServicePort=8080
      managedLedgerDefaultEnsembleSize=1
      managedLedgerDefaultWriteQuorum=1
      managedLedgerDefaultAckQuorum=1
      defaultRetentionTimeInMinutes=10080
      defaultRetentionSizeInMB=-1
      brokerDeleteInactiveTopicsEnabled=false
      loadBalancerEnabled=false
      allowLoopback=true
      nettyMaxFrameSizeBytes=5253120
      diskUsageThreshold=0.99
      diskUsageWarnThreshold=0.99
