# An image that takes the place of Atlantis's: the same user, port, entry point and command.
# From the repository's root: docker build --file deploy/Dockerfile --tag sluice .

FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin sluice

FROM mambaorg/micromamba:2 AS tools
ARG TOOLS="opentofu=1.11.5 terragrunt=1.0.6 conftest=0.68.0"
RUN micromamba create --yes --prefix /tmp/tools --override-channels --channel conda-forge $TOOLS

FROM debian:trixie-slim
# Before any package, so that none of their users takes these numbers.
RUN groupadd --gid 1000 atlantis \
 && useradd --system --uid 100 --gid 1000 --create-home --shell /bin/bash atlantis \
 && useradd --system --uid 1000 --gid 1000 --home-dir /home/atlantis --shell /bin/bash atlantis2 \
 && chmod 775 /home/atlantis \
 && mkdir -p /docker-entrypoint.d /etc/postgresql-common \
 && echo 'create_main_cluster = false' > /etc/postgresql-common/createcluster.conf \
 && apt-get update \
 && apt-get install --yes --no-install-recommends --option Dpkg::Options::=--force-confold \
      ca-certificates curl git openssh-client postgresql-17 tini unzip \
 && rm -rf /var/lib/apt/lists/*
COPY --from=tools /tmp/tools/bin/tofu /tmp/tools/bin/terragrunt /tmp/tools/bin/conftest /usr/local/bin/
COPY --from=build /src/target/release/sluice /usr/local/bin/
COPY deploy/docker-entrypoint.sh /usr/local/bin/
RUN ln -s sluice /usr/local/bin/atlantis

USER atlantis
EXPOSE 4141
HEALTHCHECK CMD curl --fail --silent "http://127.0.0.1:${ATLANTIS_PORT:-4141}/healthz"
ENTRYPOINT ["tini", "--", "docker-entrypoint.sh"]
CMD ["server"]
