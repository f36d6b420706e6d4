# Three images. From the repository's root:
#
#   docker build --file deploy/container/Dockerfile --target broker --tag hookwire:local .
#   docker build --file deploy/container/Dockerfile --target hermes --tag hookwire-hermes:local .
#   docker build --file deploy/container/Dockerfile --target guard --tag hookwire-guard:local .

FROM golang:1.26-trixie AS build-guard
COPY examples /src
RUN CGO_ENABLED=0 go build -C /src/server -trimpath -o /guard

# examples/server: a guard in Go, which the broker dials.
FROM gcr.io/distroless/static-debian13:nonroot AS guard
COPY --from=build-guard /guard /usr/local/bin/guard
USER 65532:65532
ENV HOOKWIRE_LISTEN=0.0.0.0:7450
ENTRYPOINT ["/usr/local/bin/guard"]


FROM rust:1.90-slim-trixie AS rust
WORKDIR /src

FROM rust AS build-wheel
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv && python3 -m venv /venv
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked --mount=type=cache,target=/src/target \
    /venv/bin/pip wheel --no-deps --wheel-dir /wheels ./sdk-python

# The image of Hermes's makers, with hookwire in an environment of its own. To follow Hermes, change this tag, which
# is version 0.21.5. The user is not the broker's, so the agent's tools cannot administer the broker.
FROM nousresearch/hermes-agent:v2026.9.24@sha256:fca358f12efd65bfaaca05884166f15c0e2788375ca30d77061ac1ebc96452b7 AS hermes
# The base's own entry point needs root and a writable root folder, so a plain init takes its place.
RUN apt-get update && apt-get install --yes --no-install-recommends dumb-init python3-venv \
    && rm -r /var/lib/apt/lists/* && install --directory --owner 10000 --group 10000 /home/hermes
RUN --mount=from=build-wheel,source=/wheels,target=/wheels \
    /usr/bin/python3 -m venv /opt/hookwire && /opt/hookwire/bin/pip install --no-cache-dir /wheels/*.whl \
    && ln -s /opt/hookwire/bin/hookwire /usr/local/bin/
COPY --chmod=755 deploy/container/guarded-hermes /usr/local/bin/
USER 10000:10000
WORKDIR /home/hermes
# The base keeps its data in /opt/data. Volumes that were made for our image have it here.
ENV HOME=/home/hermes HERMES_HOME=/home/hermes/.hermes HERMES_WRITE_SAFE_ROOT=/home/hermes:/tmp
ENTRYPOINT ["dumb-init", "--single-child", "--", "guarded-hermes"]
CMD ["gateway", "run"]


FROM rust AS build-broker
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked --mount=type=cache,target=/src/target \
    cargo build --release --locked --package hookwire && strip -o /hookwire target/release/hookwire
# A new volume takes its owner from the image's folder.
RUN mkdir -p /hookwire-home/run /hookwire-home/data

# The broker and its bundled plugins, with no shell. It is last so as to be the default.
FROM gcr.io/distroless/cc-debian13:nonroot AS broker
COPY --from=build-broker /hookwire /usr/local/bin/hookwire
COPY LICENSE redaction/NOTICE /usr/share/doc/hookwire/
COPY --from=build-broker --chown=65532:65532 /hookwire-home /var/lib/hookwire
USER 65532:65532
ENV HOOKWIRE_HOME=/var/lib/hookwire HOOKWIRE_LOG_FORMAT=json
HEALTHCHECK --interval=10s CMD ["/usr/local/bin/hookwire", "status", "--wait", "5s"]
ENTRYPOINT ["/usr/local/bin/hookwire"]
CMD ["serve"]
