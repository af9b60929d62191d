# POSTGRES_PASSWORD=... docker compose --profile vllm up
name: mapae

x-mapae: &mapae
  image: mapae
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    MODEL_URL: ${MODEL_URL:-http://vllm:8000/v1}
    MODEL_NAME: ${MODEL_NAME:-Qwen/Qwen3-30B-A3B}
    MAPAE_URL: ${MAPAE_URL:-http://127.0.0.1:8080}
  volumes:
    - ${MAPAE_PROJECT:-./project}:/project:ro
    - data:/data  # the seals
    - keys:/data-keys  # the master key and the mark; never restore it with the other volumes
  networks: [default, state, model]
  depends_on:
    postgres: {condition: service_healthy}
    temporal: {condition: service_healthy}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped
  stop_grace_period: 45s  # more than limits.tool_seconds, so that changes in flight finish

services:
  server:
    <<: *mapae
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]
      interval: 10s

  worker:
    <<: *mapae
    command: [worker]
    deploy: {replicas: 2}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: mapae
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [state]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, mapae], interval: 3s, retries: 20}
    restart: unless-stopped

  # Temporal's single-process server. It holds only run ids and timers, and workers wake every
  # run that is due, so it needs no volume. For more than one host, use a Temporal cluster.
  temporal:
    image: temporalio/temporal:${TEMPORAL_VERSION:-latest}
    command: [server, start-dev, --headless, --ip, 0.0.0.0]
    networks: [state]
    healthcheck: {test: [CMD, temporal, operator, cluster, health], interval: 3s, retries: 20}
    restart: unless-stopped

  vllm:
    profiles: [vllm]
    image: vllm/vllm-openai:${VLLM_VERSION:-v0.36.0}
    command:
      - /model
      - --served-model-name=${MODEL_NAME:-Qwen/Qwen3-30B-A3B}
      - --enable-auto-tool-choice
      - --tool-call-parser=hermes  # qwen3_coder for Qwen3-Coder and Qwen3.5
      - --reasoning-parser=qwen3
      - --enable-prompt-tokens-details
    environment: {VLLM_NO_USAGE_STATS: "1", DO_NOT_TRACK: "1", HF_HUB_OFFLINE: "1"}
    volumes: ["${MODEL_FOLDER:-./model}:/model:ro"]
    networks: [model]
    shm_size: 8g
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    restart: unless-stopped

networks:
  state: {internal: true}
  model: {internal: true}

volumes:
  data:
  keys:
  postgres:
