# For a host with no GPU: docker compose -f docker-compose.yml -f docker/compose.cpu.yml up
services:
  worker:
    build:
      args:
        DEVICE: cpu
        # Required, because the default build of torch brings gigabytes of CUDA libraries.
        TORCH_INDEX_URL: "${TORCH_INDEX_URL?set it in .env to the index URL that the installation page of PyTorch gives for a CPU, or to nothing for the much larger CUDA build}"
    environment:
      QUADCAL_DEVICE: cpu
    deploy: !reset null
