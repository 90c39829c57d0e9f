# From the root of the repository: docker build -f deploy/Dockerfile -t fourfold:0.2.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /out && mkdir /out/data

FROM debian:bookworm-slim
# For TLS to a collector, or to a Redis that is imported.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/fourfold /usr/local/bin/
COPY --from=build --chown=10001:10001 /out/data /data
USER 10001:10001
# The server refuses this address until it is told how callers are checked: see docs/access.md.
ENV FOURFOLD_DATA_DIR=/data FOURFOLD_LISTEN=0.0.0.0:50051
VOLUME /data
EXPOSE 50051
ENTRYPOINT ["fourfold"]
CMD ["serve"]
