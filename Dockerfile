# docs/how-to/containers.md says how to run this image, and what its container must be allowed.
FROM debian:13-slim

# An agent's commands see the programs under /usr, so add its compilers and tools here.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bubblewrap ca-certificates curl git libseccomp2 openssh-client python3 python3-venv socat tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/dsh-a2a dsh-a2a \
    && install --directory --mode 0700 --owner dsh-a2a --group dsh-a2a /var/lib/dsh-a2a

COPY . /tmp/source
RUN python3 -m venv /opt/dsh-a2a \
    && /opt/dsh-a2a/bin/pip install --no-cache-dir --constraint /tmp/source/constraints.txt \
        '/tmp/source[grpc,otel,postgres]' \
    && ln -s /opt/dsh-a2a/bin/dsh-a2a /usr/local/bin/dsh-a2a \
    && rm -rf /tmp/source

# A number, which Kubernetes can check against runAsNonRoot.
USER 10001:10001
ENV DSH_A2A_HOME=/var/lib/dsh-a2a
VOLUME /var/lib/dsh-a2a
EXPOSE 9900
HEALTHCHECK --start-period=60s CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:9900/readyz"]
# tini passes signals to the server alone, and reaps what git and MCP servers leave behind.
ENTRYPOINT ["tini", "--", "dsh-a2a"]
CMD ["serve", "--listen", "0.0.0.0:9900", "--hide-token"]
