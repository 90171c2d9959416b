# The nightly service. Repros run beside it, in containers of their own: see docs/deployment.md.
# The base needs Python 3.11 or later with venv. The default is also the repros' image, so the engine stores it once.
ARG BASE_IMAGE=python:3.12-bookworm

FROM ${BASE_IMAGE} AS build
ARG PIP_INDEX_URL
WORKDIR /source
COPY . .
# build-ca.crt is optional, for a proxy or mirror with its own authority. It stays in this stage.
RUN if [ -f build-ca.crt ]; then export PIP_CERT=/source/build-ca.crt; fi \
    && python3 -m venv /opt/torch-bisector/venv \
    && /opt/torch-bisector/venv/bin/pip install --no-cache-dir --disable-pip-version-check .

FROM ${BASE_IMAGE}
# git names the commit. A clone that is mounted from the host belongs to another user.
RUN if ! command -v git; then \
        apt-get update && apt-get install -y --no-install-recommends git ca-certificates && rm -rf /var/lib/apt/lists; \
    fi \
    && git config --system safe.directory '*' \
    && install -d -m 1777 /opt/torch-bisector/site
COPY --from=build /opt/torch-bisector/venv /opt/torch-bisector/venv
COPY repros /opt/torch-bisector/repros
COPY configs/nightly.yaml /opt/torch-bisector/configs/nightly.yaml
WORKDIR /opt/torch-bisector

# `utility` makes the NVIDIA toolkit lend nvidia-smi, which is all that the service itself needs of the GPUs.
ENV PATH=/opt/torch-bisector/venv/bin:$PATH \
    BISECT_HOME=/var/lib/torch-bisector \
    BISECT_RUNTIME=docker \
    NVIDIA_DRIVER_CAPABILITIES=utility
VOLUME /var/lib/torch-bisector
EXPOSE 8080
HEALTHCHECK --interval=30s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["bisect"]
CMD ["serve", "configs/nightly.yaml", "--host", "0.0.0.0", "--port", "8080"]
