//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::reply::Bill;
use super::wire::{Wire, pieces};

pub(super) fn wire(bill: &Bill) -> Wire {
    let tokens = bill.tokens;
    let message = |content: &[Value], stop_reason: Option<&str>, output: u64| {
        json!({
            "id": bill.id, "type": "message", "role": "assistant", "model": bill.model,
            "content": content, "stop_reason": stop_reason, "stop_sequence": null,
            "usage": {
                "input_tokens": tokens.input - tokens.cache_read - tokens.cache_write,
                "cache_read_input_tokens": tokens.cache_read,
                "cache_creation_input_tokens": tokens.cache_write,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": tokens.cache_write - tokens.cache_write_1h,
                    "ephemeral_1h_input_tokens": tokens.cache_write_1h,
                },
                "output_tokens": output,
                "service_tier": "standard",
            },
        })
    };
    let mut opening = vec![
        json!({"type": "message_start", "message": message(&[], None, 1)}),
        json!({"type": "ping"}),
    ];
    let mut content = Vec::new();
    let mut add = |block: Value, empty: Value, deltas: Vec<Value>| {
        let index = content.len();
        opening
            .push(json!({"type": "content_block_start", "index": index, "content_block": empty}));
        for delta in deltas {
            opening.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        }
        opening.push(json!({"type": "content_block_stop", "index": index}));
        content.push(block);
    };
    if !bill.text.is_empty() {
        let block = |text: &str| json!({"type": "text", "text": text});
        let deltas = pieces(&bill.text).into_iter();
        let deltas = deltas.map(|piece| json!({"type": "text_delta", "text": piece}));
        add(block(&bill.text), block(""), deltas.collect());
    }
    for (id, call) in &bill.calls {
        let block = |input: &Value| json!({"type": "tool_use", "id": id, "name": call.name, "input": input});
        let deltas = pieces(&call.arguments.to_string()).into_iter();
        let deltas = deltas.map(|piece| json!({"type": "input_json_delta", "partial_json": piece}));
        add(block(&call.arguments), block(&json!({})), deltas.collect());
    }

    let details = json!({"thinking_tokens": tokens.reasoning});
    let mut plain = message(&content, Some(bill.finish_reason), tokens.output);
    plain["usage"]["output_tokens_details"] = details.clone();
    let delta = json!({
        "type": "message_delta",
        "delta": {"stop_reason": bill.finish_reason, "stop_sequence": null},
        "usage": {"output_tokens": tokens.output, "output_tokens_details": details},
    });
    Wire {
        plain,
        opening,
        closing: vec![delta, json!({"type": "message_stop"})],
    }
}

pub(super) fn error(status: u16, message: &str) -> Value {
    let kind = match status {
        401 => "authentication_error",
        429 => "rate_limit_error",
        ..500 => "invalid_request_error",
        500 => "api_error",
        _ => "overloaded_error",
    };
    json!({"type": "error", "error": {"type": kind, "message": message}})
}
