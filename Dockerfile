FROM python:3.11-slim-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++ nodejs npm && rm -rf /var/lib/apt/lists/*
WORKDIR /source

# "cpu", or a CUDA version as uv spells it, such as "cu130".
ARG TORCH=cpu
COPY constraints.txt .
RUN pip install --no-cache-dir --constraint constraints.txt uv && python -m venv /opt/fireside \
    && uv pip install --no-cache --python /opt/fireside --constraint constraints.txt --torch-backend "$TORCH" torch
COPY . .
RUN /opt/fireside/bin/pip install --no-cache-dir --constraint constraints.txt . \
    && /opt/fireside/bin/fireside doctor

FROM python:3.11-slim-trixie
COPY --from=build /opt/fireside /opt/fireside
RUN useradd --uid 1000 --create-home --home-dir /data fireside
USER 1000
ENV PATH=/opt/fireside/bin:$PATH PYTHONUNBUFFERED=1
# The home folder, and so the place of conversations, downloaded models and caches.
VOLUME /data
WORKDIR /data
EXPOSE 8451
HEALTHCHECK --start-period=30m \
    CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8451/health')"]
ENTRYPOINT ["fireside", "serve", "--lan", "--no-browser"]
