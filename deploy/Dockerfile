# The image of job managers and task managers. From the repository's root:
#
#   docker build -f deploy/Dockerfile -t millrace:0.1.0 .
#
# Or, without compiling, from a folder that holds a `millrace` built for Debian 12:
#
#   docker build -f deploy/Dockerfile -t millrace:0.1.0 --target prebuilt FOLDER

ARG BUILD_IMAGE=docker.io/library/rust:1.95-slim-bookworm
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
COPY scripts/build-packages.txt /tmp/
RUN apt-get update && xargs apt-get install --yes --no-install-recommends </tmp/build-packages.txt
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/source/target --mount=type=cache,target=/usr/local/cargo/registry \
    cargo build --release --locked --bin millrace && strip -o /millrace target/release/millrace

FROM ${BASE_IMAGE} AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 libstdc++6 zlib1g \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/millrace millrace \
    && install --directory --owner millrace --group millrace /var/lib/millrace /shared
USER 10001:10001
WORKDIR /var/lib/millrace
EXPOSE 8081
ENTRYPOINT ["millrace"]

FROM base AS prebuilt
COPY millrace /usr/local/bin/

FROM base
COPY --from=build /millrace /usr/local/bin/
