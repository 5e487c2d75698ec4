//! OpenAI's Responses API.

use serde_json::{Value, json};

use super::reply::Bill;
use super::wire::{Wire, pieces};

fn response(bill: &Bill, status: &str, output: &[Value]) -> Value {
    json!({
        "id": bill.id, "object": "response", "created_at": 1_798_761_600, "model": bill.model,
        "status": status, "error": null, "incomplete_details": null, "instructions": null,
        "output": output, "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
        "metadata": {}, "temperature": 1.0, "top_p": 1.0, "usage": null,
    })
}

/// `value` with the keys of `changes` set.
fn with(value: &Value, changes: Value) -> Value {
    let mut value = value.clone();
    for (key, change) in changes.as_object().unwrap() {
        value[key] = change.clone();
    }
    value
}

pub(super) fn wire(bill: &Bill) -> Wire {
    let started = response(bill, "in_progress", &[]);
    let mut opening = vec![
        json!({"type": "response.created", "response": started}),
        json!({"type": "response.in_progress", "response": started}),
    ];
    let mut output = Vec::new();
    let mut add = |item: Value, empty: Value, events: Vec<Value>| {
        let place = json!({"output_index": output.len()});
        let empty = with(&with(&item, empty), json!({"status": "in_progress"}));
        let added = json!({"type": "response.output_item.added", "item": empty});
        opening.push(with(&place, added));
        let within = with(&place, json!({"item_id": item["id"]}));
        opening.extend(events.into_iter().map(|event| with(&within, event)));
        let done = json!({"type": "response.output_item.done", "item": item});
        opening.push(with(&place, done));
        output.push(item);
    };

    if !bill.text.is_empty() {
        let part =
            |text| json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []});
        let part_event = |kind, text| json!({"type": kind, "content_index": 0, "part": part(text)});
        let text_event = |kind, key: &str, text: &str| json!({"type": kind, "content_index": 0, key: text, "logprobs": []});
        let mut events = vec![part_event("response.content_part.added", "")];
        for piece in pieces(&bill.text) {
            events.push(text_event("response.output_text.delta", "delta", &piece));
        }
        events.push(text_event("response.output_text.done", "text", &bill.text));
        events.push(part_event("response.content_part.done", &bill.text));
        let item = json!({
            "id": format!("msg_{}", bill.id), "type": "message", "role": "assistant",
            "status": "completed", "content": [part(&bill.text)],
        });
        add(item, json!({"content": []}), events);
    }
    for (id, call) in &bill.calls {
        // A custom tool takes free text.
        if call.arguments.is_string() {
            let item = json!({
                "id": format!("ctc_{id}"), "type": "custom_tool_call", "status": "completed",
                "call_id": id, "name": call.name, "input": call.arguments,
            });
            add(item, json!({"input": ""}), Vec::new());
            continue;
        }
        let arguments = call.arguments.to_string();
        let deltas = pieces(&arguments).into_iter();
        let mut events: Vec<_> = deltas
            .map(|piece| json!({"type": "response.function_call_arguments.delta", "delta": piece}))
            .collect();
        events.push(json!({
            "type": "response.function_call_arguments.done",
            "name": call.name, "arguments": arguments,
        }));
        let mut item = json!({
            "id": format!("fc_{id}"), "type": "function_call", "status": "completed",
            "call_id": id, "name": call.name, "arguments": arguments,
        });
        if let Some(namespace) = &call.namespace {
            item["namespace"] = json!(namespace);
        }
        add(item, json!({"arguments": ""}), events);
    }

    let tokens = bill.tokens;
    let mut plain = response(bill, "completed", &output);
    plain["usage"] = json!({
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        "input_tokens_details":
            {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write},
        "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
    });
    Wire {
        closing: vec![json!({"type": "response.completed", "response": plain})],
        plain,
        opening,
    }
}

pub(super) fn failed(bill: &Bill, message: &str) -> Value {
    let mut response = response(bill, "failed", &[]);
    response["error"] = json!({"code": "server_error", "message": message});
    json!({"type": "response.failed", "response": response})
}
