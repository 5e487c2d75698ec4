# The demo reviews this repository and runs cargo on it, so the image keeps both.
FROM rust:1.95.0-slim-bookworm
WORKDIR /turnscope
COPY . .
RUN cargo build --locked --example demo \
    && mv target/debug/examples/demo /usr/local/bin/demo \
    && rm -rf target
USER nobody
ENV EVENTS_FILE=/tmp/events.jsonl
ENTRYPOINT ["demo"]
