# From the repository's root: docker build -f deploy/Dockerfile -t shardmill .
# One image serves as the Prefect server, a worker and a Dask worker, so their versions match.
FROM python:3.11-slim

ENV DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false PYTHONUNBUFFERED=1

COPY pyproject.toml constraints.txt README.md /src/
COPY shardmill /src/shardmill
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[dask]" \
    && rm -r /src \
    && useradd --create-home shardmill

USER shardmill
WORKDIR /home/shardmill
# The installed packages are read-only to this user.
ENV NUMBA_CACHE_DIR=/home/shardmill/.cache/numba PREFECT_UI_STATIC_DIRECTORY=/home/shardmill/ui
COPY deploy/prefect.yaml ./

CMD ["prefect", "worker", "start", "--pool", "shardmill", "--type", "process", "--limit", "4"]
