FROM rust:1-bookworm AS build
RUN rustup target add wasm32-unknown-unknown
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --no-create-home memtrace && install -d -o memtrace -g memtrace -m 700 /data
COPY --from=build /source/target/release/memtrace /source/target/release/memtrace-record /usr/local/bin/
USER 10001
ENV MEMTRACE_DATA=/data MEMTRACE_LISTEN=0.0.0.0:7878 MEMTRACE_LOG_FORMAT=json
VOLUME /data
EXPOSE 7878
HEALTHCHECK CMD ["curl", "-fs", "http://127.0.0.1:7878/healthz"]
ENTRYPOINT ["memtrace"]
CMD ["serve"]
