//! Feeds any bytes to all that reads MCP messages, model calls or OTLP. `docs/proxy.md` has the command.
//!
//! Lines alternate between client and server, and the whole is also read as an event stream.
//! The first line is also a request to a model, and the rest its reply.
//! Each line is also a request to the receiver, and so is the whole.

#![no_main]

#[path = "../../cli/src/proxy/http/sse.rs"]
mod sse;
#[allow(dead_code, unused_imports, reason = "HTTP exchanges are not fuzzed")]
#[path = "../../cli/src/proxy/tap/mod.rs"]
mod tap;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use turnscope::mcp;
use turnscope::receive::{Batch, Encoding, Receiver, Sender, Signal};
use turnscope::{Export, Outcome, Telemetry};

static TELEMETRY: LazyLock<Telemetry> = LazyLock::new(|| {
    let builder = turnscope::builder().env([("EVENTS_FILE", "off")]);
    let builder = builder.export(Export::off()).capture_content(true);
    builder.quiet().init().unwrap()
});

/// Removes the trace keys, and what may have been made to hold them.
fn without_trace_keys(mut message: Value) -> Value {
    if let Value::Array(batch) = message {
        return batch.into_iter().map(without_trace_keys).collect();
    }
    if let Some(Value::Object(meta)) = message.pointer_mut("/params/_meta") {
        meta.retain(|key, _| key != "traceparent" && key != "tracestate");
    }
    for (parent, key) in [("/params", "_meta"), ("", "params")] {
        if let Some(Value::Object(parent)) = message.pointer_mut(parent) {
            let is_empty = |value: &Value| value.is_null() || *value == serde_json::json!({});
            parent.retain(|name, value| name != key || !is_empty(value));
        }
    }
    message
}

fn call_a_model(bytes: &[u8]) {
    let (request, reply) = bytes.split_at(memchr::memchr(b'\n', bytes).unwrap_or(0));
    let call = turnscope::model_call("fuzz", "fuzz").start();
    call.request(request);
    call.response(reply);
    call.finish(Outcome::Ok);
    let call = turnscope::model_call("fuzz", "fuzz").start();
    for chunk in reply.chunks(bytes.len() % 13 + 1) {
        call.response_chunk(chunk);
    }
}

/// A batch that comes twice must change no total.
fn receive(bytes: &[u8], new_receiver: impl Fn() -> Receiver) {
    let totals = [1, 2].map(|copies| {
        let (mut receiver, mut now) = (new_receiver(), Instant::now());
        let requests = bytes
            .split(|byte| *byte == b'\n')
            .map(|line| (Encoding::Json, Signal::Traces, line));
        let whole =
            [Signal::Traces, Signal::Logs].map(|signal| (Encoding::Protobuf, signal, bytes));
        for (encoding, signal, body) in requests.chain(whole) {
            let sender = [Sender::Agent, Sender::Proxy, Sender::File][body.len() % 3];
            for batch in (0..copies)
                .filter_map(|_| Batch::decode(signal, encoding, body.to_vec().into()).ok())
            {
                receiver.accept(batch, sender, now);
            }
            now += Duration::from_millis(body.len() as u64);
            receiver.settle(now);
        }
        let totals = receiver.finish(true).totals;
        (totals.model_calls, totals.tool_calls, totals.tokens)
    });
    assert_eq!(totals[0], totals[1]);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    LazyLock::force(&TELEMETRY);
    let run = turnscope::run("fuzz").start();
    let tap = tap::Tap::new(&run, "fuzz").named_by_server();
    let channel = tap.pipe();
    for (number, line) in bytes.split(|byte| *byte == b'\n').enumerate() {
        if number % 2 == 1 {
            channel.server_sent(line);
            continue;
        }
        let mut passed = line.to_vec();
        channel.client_sent(line).apply(&mut passed);
        if let Ok(sent) = serde_json::from_slice::<Value>(line) {
            mcp::extract(&sent);
            let passed = serde_json::from_slice(&passed).unwrap();
            assert_eq!(without_trace_keys(sent), without_trace_keys(passed));
        }
    }
    let mut events = sse::EventParser::new(256);
    for chunk in bytes.chunks(bytes.len() % 13 + 1) {
        events.read(chunk, |found| {
            if let sse::Found::Message(message) = found {
                channel.server_sent(message);
            }
        });
    }
    tap.close(Outcome::Disconnected);
    run.in_scope(|| call_a_model(bytes));
    receive(bytes, || Receiver::for_run(&run).unwrap());
    receive(bytes, || Receiver::for_files(&TELEMETRY));
});
