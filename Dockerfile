# Any base with Python 3.10 or later and a POSIX shell. One without a C compiler must have apt-get.
ARG BASE=python:3.12-slim-bookworm

FROM ${BASE} AS build
# The compiler is for the event counter, which installation leaves out in silence when there is none.
RUN command -v cc || (apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev)
WORKDIR /source
COPY . .
# Below /usr/local, where no training volume that the sidecar shares can hide it.
RUN python3 -m venv /usr/local/lib/fr-exporter \
    && cd /usr/local/lib/fr-exporter \
    && bin/pip install --no-cache-dir /source py-spy \
    && bin/pip uninstall --yes pip setuptools \
    && find lib/ -path '*/fr_exporter/probe/*.so' | grep . \
    && install -m 755 /source/deploy/image/fr-exporter-pod bin/

FROM ${BASE}
LABEL org.opencontainers.image.title="fr-exporter" \
      org.opencontainers.image.description="Prometheus exporter that names the rank that hung a PyTorch job"
COPY --from=build /usr/local/lib/fr-exporter /usr/local/lib/fr-exporter
# The exporter outlasts SIGTERM by three scrapes, so that the dump of a dying job is still seen.
ENV PATH=/usr/local/lib/fr-exporter/bin:${PATH} \
    HOME=/nonexistent \
    FR_EXPORTER_WEB_LISTEN_ADDRESS=:19870 \
    FR_EXPORTER_LINGER=15
USER 65532:65532
EXPOSE 19870
ENTRYPOINT ["fr-exporter"]
CMD ["serve"]
