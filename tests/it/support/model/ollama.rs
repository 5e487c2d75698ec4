//! Ollama's `/api/chat`.

use serde_json::{Value, json};

use super::reply::Bill;
use super::wire::{Wire, pieces};

pub(super) fn wire(bill: &Bill) -> Wire {
    let line = |text: &str, calls: &[Value]| {
        let mut message = json!({"role": "assistant", "content": text});
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        json!({
            "model": bill.model, "created_at": "2027-01-01T00:00:00.000000Z",
            "message": message, "done": false,
        })
    };
    let last = |text, calls| {
        let mut last = line(text, calls);
        last["done"] = true.into();
        last["done_reason"] = bill.finish_reason.into();
        last["total_duration"] = 5_000_000.into();
        let counts = [
            ("prompt_eval_count", bill.tokens.input),
            ("eval_count", bill.tokens.output),
        ];
        for (key, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
            last[key] = count.into();
        }
        last
    };
    let calls = bill.calls.iter().enumerate().map(|(index, (id, call))| {
        let function = json!({"index": index, "name": call.name, "arguments": call.arguments});
        json!({"id": id, "function": function})
    });
    let calls: Vec<_> = calls.collect();
    let texts = pieces(&bill.text).into_iter().map(|text| line(&text, &[]));
    let streamed_calls = calls.chunks(1).map(|call| line("", call));
    Wire {
        opening: texts.chain(streamed_calls).collect(),
        closing: vec![last("", &[])],
        plain: last(&bill.text, &calls),
    }
}
