//! OpenAI's Chat Completions.

use serde_json::{Value, json};

use super::reply::Bill;
use super::request::Request;
use super::wire::{Wire, pieces};

pub(super) fn wire(bill: &Bill, request: &Request) -> Wire {
    let tokens = bill.tokens;
    let usage = json!({
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        "prompt_tokens_details":
            {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write},
        "completion_tokens_details": {"reasoning_tokens": tokens.reasoning},
    });
    let envelope = |object: &str, choices: Value, usage: &Value| {
        json!({
            "id": bill.id, "object": object, "created": 1_798_761_600, "model": bill.model,
            "service_tier": "default", "system_fingerprint": "fp_mock",
            "choices": choices, "usage": usage,
        })
    };
    let chunk = |delta: Value, reason: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": reason});
        envelope("chat.completion.chunk", json!([choice]), &Value::Null)
    };

    let text = Some(&bill.text).filter(|text| !text.is_empty());
    let mut message = json!({"role": "assistant", "content": text, "refusal": null});
    let mut opening = vec![chunk(json!({"role": "assistant", "content": ""}), None)];
    for piece in pieces(&bill.text) {
        opening.push(chunk(json!({"content": piece}), None));
    }
    let mut calls = Vec::new();
    for (index, (id, call)) in bill.calls.iter().enumerate() {
        let arguments = call.arguments.to_string();
        let function = json!({"name": call.name, "arguments": ""});
        let start = json!({"index": index, "id": id, "type": "function", "function": function});
        let rest = pieces(&arguments).into_iter();
        let rest = rest.map(|piece| json!({"index": index, "function": {"arguments": piece}}));
        for delta in [start].into_iter().chain(rest) {
            opening.push(chunk(json!({"tool_calls": [delta]}), None));
        }
        let function = json!({"name": call.name, "arguments": arguments});
        calls.push(json!({"id": id, "type": "function", "function": function}));
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }

    let mut closing = vec![chunk(json!({}), Some(bill.finish_reason))];
    if request.body["stream_options"]["include_usage"] == true {
        closing.push(envelope("chat.completion.chunk", json!([]), &usage));
    }
    let choice = json!({
        "index": 0, "message": message, "logprobs": null, "finish_reason": bill.finish_reason,
    });
    Wire {
        plain: envelope("chat.completion", json!([choice]), &usage),
        opening,
        closing,
    }
}

pub(super) fn error(status: u16, message: &str) -> Value {
    let (kind, code) = match status {
        429 => ("requests", Some("rate_limit_exceeded")),
        ..500 => ("invalid_request_error", None),
        _ => ("server_error", None),
    };
    json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
}
