# From the repository's root: docker build -f examples/Dockerfile -t kinesis-fanout .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/bin/kinesis-fanout /usr/local/bin/
USER 65532
ENTRYPOINT ["kinesis-fanout"]
