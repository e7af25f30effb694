# The scoring worker. Build it from the repository's root.
# torch's Linux wheel brings its own CUDA libraries, so the host needs only the driver and the container toolkit.
FROM python:3.11-slim

WORKDIR /src
COPY constraints.txt docker/api-requirements.txt ./
# The package index of another build of torch: for a CPU, or for older drivers and GPUs. Empty means the default.
ARG TORCH_INDEX_URL=
RUN if [ -n "$TORCH_INDEX_URL" ]; then \
        pip install --no-cache-dir --no-deps -c constraints.txt \
            --index-url "$TORCH_INDEX_URL" torch; \
    fi \
    && pip install --no-cache-dir -c constraints.txt -r api-requirements.txt torch sentence-transformers
COPY pyproject.toml README.md ./
COPY app app
RUN pip install --no-cache-dir -c constraints.txt . \
    && useradd --create-home --uid 10001 quadcal \
    && install -d -o quadcal /model_cache /included_models

USER 10001
# The device is named, so that a worker whose GPU is unusable exits instead of running on the CPU.
ARG DEVICE=cuda
ENV QUADCAL_HOST=0.0.0.0 QUADCAL_DEVICE=$DEVICE HF_HOME=/model_cache
# GKE mounts the driver's libraries here, and leaves it to the image to find them.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
# QuadCal sets these itself. Here they also cover other programs that are run in the image, which has no compiler.
ENV ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1 USE_HUB_KERNELS=0 TORCH_DISABLE_NATIVE_JIT=1
# With INCLUDE_MODELS=1 the image holds the default model and its helper models, and needs no network.
ARG INCLUDE_MODELS=
RUN if [ -n "$INCLUDE_MODELS" ]; then HF_HOME=/included_models quadcal download; fi
COPY docker/worker-entrypoint.sh /usr/local/bin/
EXPOSE 8001
# Docker may give a container the host's proxy, which cannot reach this address.
HEALTHCHECK --start-period=30m \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8001/readyz')"]
ENTRYPOINT ["sh", "/usr/local/bin/worker-entrypoint.sh"]
CMD ["quadcal", "worker"]
