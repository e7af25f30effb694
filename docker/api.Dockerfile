# The API, without torch, and with the extras for S3 and PostgreSQL. Build it from the repository's root.
FROM python:3.11-slim

WORKDIR /src
COPY constraints.txt docker/api-requirements.txt ./
RUN pip install --no-cache-dir -c constraints.txt -r api-requirements.txt obstore 'psycopg[binary]'
COPY pyproject.toml README.md ./
COPY app app
RUN pip install --no-cache-dir --no-deps . \
    && useradd --create-home --uid 10001 quadcal \
    && install -d -o quadcal /models_store

USER 10001
ENV QUADCAL_HOST=0.0.0.0 QUADCAL_STORE=/models_store
# QuadCal sets this itself. Here it also covers other programs that are run in the image.
ENV ORT_DISABLE_TELEMETRY=1
EXPOSE 8000
# Docker may give a container the host's proxy, which cannot reach this address.
HEALTHCHECK --interval=5s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/healthz')"]
CMD ["quadcal", "serve"]
