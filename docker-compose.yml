# Settings come from your shell or from a file named .env. docs/deployment.md lists them.

x-service: &service
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Longer than --drain-seconds.
  stop_grace_period: 35s
  logging: { driver: json-file, options: { max-size: 20m, max-file: "5" } }

# A key with no value is passed on only where it is set.
x-shared: &shared
  QUADCAL_MODEL:
  QUADCAL_MAX_CONTEXT_TOKENS:
  QUADCAL_WORKER_TOKEN:
  QUADCAL_METRICS_KEY:
  QUADCAL_LOG_FORMAT:
  QUADCAL_MAX_BODY_MB:
  QUADCAL_MAX_ROWS:
  QUADCAL_MAX_INPUTS:
  QUADCAL_MAX_LABELS:
  QUADCAL_MAX_SCORES:
  QUADCAL_MAX_ANSWER_MB:
  QUADCAL_MAX_FIT_MB:
  QUADCAL_MAX_POOL_ROWS:
  QUADCAL_MAX_POOL_MB:
  QUADCAL_MAX_IMPORT_MB:
  QUADCAL_MAX_TEXT_CHARS:
  QUADCAL_MAX_JSON_DEPTH:
  QUADCAL_MAX_QUEUE:
  QUADCAL_MAX_INFLIGHT_MB:
  QUADCAL_MAX_CONNECTIONS:
  QUADCAL_MAX_LOADED_MB:
  QUADCAL_CLIENT_TIMEOUT:

services:
  gateway:
    <<: *service
    image: nginxinc/nginx-unprivileged:1.28-alpine
    ports: ["${GATEWAY_PUBLISH:-127.0.0.1:8000}:8080"]
    environment:
      GATEWAY_LISTEN: "8080"
      GATEWAY_API: api:8000
      GATEWAY_LOG: /dev/stdout
      GATEWAY_RATE: ${GATEWAY_RATE:-500}
      GATEWAY_BURST: ${GATEWAY_BURST:-1000}
      GATEWAY_TIMEOUT: ${GATEWAY_TIMEOUT:-1800}
      QUADCAL_MAX_BODY_MB: ${QUADCAL_MAX_BODY_MB:-64}
      QUADCAL_ROOT_PATH: ${QUADCAL_ROOT_PATH:-}
    volumes: ["./docker/gateway.conf.template:/etc/nginx/templates/default.conf.template:ro"]
    healthcheck:
      test: [CMD-SHELL, "wget -q -O /dev/null http://127.0.0.1:8080$${QUADCAL_ROOT_PATH}/healthz"]
    depends_on:
      api: { condition: service_healthy }
    networks: [front]

  api:
    <<: *service
    build: { context: ., dockerfile: docker/api.Dockerfile }
    environment:
      QUADCAL_WORKER_URL: ${QUADCAL_WORKER_URL:-http://worker:8001}
      QUADCAL_ALLOWED_HOSTS: ${QUADCAL_ALLOWED_HOSTS:-localhost}
      <<: *shared
      QUADCAL_API_KEY:
      QUADCAL_PREDICT_KEY:
      QUADCAL_KEYS_FILE:
      QUADCAL_ROOT_PATH:
      QUADCAL_DATABASE_URL:
      QUADCAL_KEEP_JOBS_DAYS:
      QUADCAL_BACKEND:
      QUADCAL_WORKER_TIMEOUT:
      QUADCAL_WORKER_CONCURRENCY:
      QUADCAL_WORKER_TOLERANCE:
      QUADCAL_WORKER_REASONING:
    read_only: true
    tmpfs: [/tmp]
    volumes: ["models_store:/models_store"]
    # It starts while the model downloads, and /readyz says when that is done.
    depends_on:
      worker: { condition: service_started, required: false }
    networks: [front, back]

  worker:
    <<: *service
    extends: { file: docker/workers.yml, service: "${QUADCAL_BACKEND:-torch}" }
    build:
      context: .
      dockerfile: docker/worker.Dockerfile
      args: { TORCH_INDEX_URL: "${TORCH_INDEX_URL:-}", INCLUDE_MODELS: "${INCLUDE_MODELS:-}" }
    environment:
      <<: *shared
      QUADCAL_REVISION:
      # Named, so that a worker whose GPU is unusable exits instead of running on the CPU.
      QUADCAL_DEVICE: ${QUADCAL_DEVICE:-cuda}
      QUADCAL_DTYPE:
      QUADCAL_PROFILE:
      QUADCAL_ENCODER:
      QUADCAL_MULTILINGUAL_ENCODER:
      QUADCAL_ENTAILMENT_MODEL:
      QUADCAL_HELPER_MEMORY_MB:
      QUADCAL_MAX_BATCH_TOKENS:
      QUADCAL_PREFIX_CACHE_MB:
      OMP_NUM_THREADS:
      HF_TOKEN:
    volumes: ["model_cache:/model_cache"]
    networks: [back]

networks:
  front:
  back:

volumes:
  models_store:
  model_cache:
