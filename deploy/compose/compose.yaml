# Hermes, the broker, a guard in Go, and Jaeger. docs/deploying.md says how to start them.
name: hookwire

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-build: &build
  context: ../..
  dockerfile: deploy/container/Dockerfile

services:
  hermes:
    <<: *confined
    image: hookwire-hermes:local
    build: {<<: *build, target: hermes}
    environment:
      HOOKWIRE_GATEWAY_ADDRESS: unix:///run/hookwire/gateway.sock
    volumes:
      - hermes:/home/hermes
      - {type: volume, source: sockets, target: /run/hookwire, read_only: true, volume: {nocopy: true}}
    depends_on:
      broker: {condition: service_healthy}
    stop_grace_period: 1m

  broker:
    <<: *confined
    image: hookwire:local
    build: {<<: *build, target: broker}
    environment:
      GUARD_TOKEN: &token ${GUARD_TOKEN:?make one with openssl rand -hex 16}
    volumes:
      - ./hookwire.yaml:/var/lib/hookwire/hookwire.yaml:ro
      - sockets:/var/lib/hookwire/run
      - data:/var/lib/hookwire/data
    # Hermes is on neither, so the agent's tools have no route to the guard or the traces.
    networks: [plugins, traces]
    ports: ["127.0.0.1:9464:9464"]
    # So that they stop after the broker has drained.
    depends_on: [guard, jaeger]

  guard:
    <<: *confined
    image: hookwire-guard:local
    build: {<<: *build, target: guard}
    environment:
      HOOKWIRE_TOKEN: *token
    networks: [plugins]
    deploy: {replicas: 2}

  # It keeps its traces in memory.
  jaeger:
    <<: *confined
    image: jaegertracing/jaeger:2.15.0
    networks: [traces]
    ports: ["127.0.0.1:16686:16686"]

networks:
  plugins: {internal: true}
  traces:

volumes:
  hermes:
  sockets:
  data:
