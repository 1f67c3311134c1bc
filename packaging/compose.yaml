# Three memcas nodes on one machine, at 127.0.0.1:11211, 11212 and 11213:
#
#   docker compose -f packaging/compose.yaml up
name: memcas

x-node: &node
  image: memcas:0.2.0
  pull_policy: never
  restart: unless-stopped
  read_only: true
  depends_on:
    certs: {condition: service_completed_successfully}

services:
  # Builds the image, and makes or renews the certificates by which the nodes know each other.
  certs:
    image: memcas:0.2.0
    build: ..
    entrypoint: [memcasctl]
    command: [cluster, certs, a, b, c, --dir=/data]
    volumes: ["certs:/data"]
  a:
    <<: *node
    command: [--advertise=127.0.0.1:11211, --peer-addr=a:7001, --peer-listen=:7001, "--peers=a:7001,b:7001,c:7001",
              --peer-cert=/certs/a.pem, --peer-key=/certs/a.key, --peer-ca=/certs/ca.pem]
    ports: ["127.0.0.1:11211:11211"]
    volumes: ["a:/data", "certs:/certs:ro"]
  b:
    <<: *node
    command: [--advertise=127.0.0.1:11212, --peer-addr=b:7001, --peer-listen=:7001, "--peers=a:7001,b:7001,c:7001",
              --peer-cert=/certs/b.pem, --peer-key=/certs/b.key, --peer-ca=/certs/ca.pem]
    ports: ["127.0.0.1:11212:11211"]
    volumes: ["b:/data", "certs:/certs:ro"]
  c:
    <<: *node
    command: [--advertise=127.0.0.1:11213, --peer-addr=c:7001, --peer-listen=:7001, "--peers=a:7001,b:7001,c:7001",
              --peer-cert=/certs/c.pem, --peer-key=/certs/c.key, --peer-ca=/certs/ca.pem]
    ports: ["127.0.0.1:11213:11211"]
    volumes: ["c:/data", "certs:/certs:ro"]

volumes: {certs: {}, a: {}, b: {}, c: {}}
