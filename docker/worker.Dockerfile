# The scoring worker. Build it from the repository's root.
# torch's Linux wheel brings its own CUDA libraries, so the host needs only the driver and the container toolkit.
FROM python:3.11-slim

WORKDIR /src
COPY constraints.txt ./
RUN pip install --no-cache-dir -c constraints.txt torch transformers
COPY pyproject.toml README.md ./
COPY app app
RUN pip install --no-cache-dir -c constraints.txt . \
    && useradd --create-home --uid 10001 quadcal \
    && install -d -o quadcal /model_cache

USER 10001
ENV QUADCAL_HOST=0.0.0.0 HF_HOME=/model_cache
EXPOSE 8001
HEALTHCHECK --start-period=30m \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8001/readyz')"]
CMD ["quadcal", "worker"]
