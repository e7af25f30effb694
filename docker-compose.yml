services:
  api:
    build: { context: ., dockerfile: docker/api.Dockerfile }
    environment:
      QUADCAL_WORKER_URL: http://worker:8001
    # On loopback only, because the API has no authentication.
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["models_store:/models_store"]
    depends_on: [worker]
    restart: unless-stopped

  worker:
    build: { context: ., dockerfile: docker/worker.Dockerfile }
    # Passed on from your shell, where they are set.
    environment: [QUADCAL_MODEL, QUADCAL_REVISION, QUADCAL_DTYPE, QUADCAL_ENCODER, HF_TOKEN]
    volumes: ["model_cache:/model_cache"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
    restart: unless-stopped

volumes:
  models_store:
  model_cache:
