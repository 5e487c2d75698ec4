//! Gemini's `generateContent`.

use serde_json::{Value, json};

use super::reply::Bill;
use super::wire::{Wire, pieces};

pub(super) fn wire(bill: &Bill) -> Wire {
    let tokens = bill.tokens;
    let chunk = |parts: Vec<Value>| {
        json!({
            "candidates": [{"content": {"role": "model", "parts": parts}, "index": 0}],
            "usageMetadata": {"promptTokenCount": tokens.input, "totalTokenCount": tokens.input},
            "modelVersion": bill.model,
            "responseId": bill.id,
        })
    };
    let last = |parts| {
        let mut last = chunk(parts);
        last["candidates"][0]["finishReason"] = bill.finish_reason.into();
        last["usageMetadata"] = json!({
            "promptTokenCount": tokens.input,
            "cachedContentTokenCount": tokens.cache_read,
            "candidatesTokenCount": tokens.output - tokens.reasoning,
            "thoughtsTokenCount": tokens.reasoning,
            "totalTokenCount": tokens.input + tokens.output,
        });
        last
    };
    let text = |text: &str| json!({"text": text});
    let calls = bill.calls.iter().map(
        |(id, call)| json!({"functionCall": {"id": id, "name": call.name, "args": call.arguments}}),
    );
    let whole_text = (!bill.text.is_empty()).then(|| text(&bill.text));
    let streamed = pieces(&bill.text).into_iter().map(|piece| text(&piece));
    let streamed = streamed.chain(calls.clone());
    Wire {
        opening: streamed.map(|part| chunk(vec![part])).collect(),
        closing: vec![last(vec![text("")])],
        plain: last(whole_text.into_iter().chain(calls).collect()),
    }
}

pub(super) fn error(status: u16, message: &str) -> Value {
    let word = match status {
        429 => "RESOURCE_EXHAUSTED",
        ..500 => "INVALID_ARGUMENT",
        500 => "INTERNAL",
        _ => "UNAVAILABLE",
    };
    json!({"error": {"code": status, "message": message, "status": word}})
}
