//! The mock model speaks each API as its maker's own SDK expects.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::again::peer;
use crate::support::model::{Api, Fault, Model, Reply};

#[test]
#[ignore = "needs the makers' Python SDKs; .ci/run installs them"]
fn the_makers_sdks_read_what_the_mock_billed() {
    let text = "Héllo, \"wörld\" 🌍\nI will look.";
    let calls = [
        ("read", json!({"path": "ä.txt", "lines": [1, 2]})),
        ("list", json!({})),
    ];
    let answer = Reply::text(text).model("answered");
    let answer = (calls.iter().cloned()).fold(answer, |reply, call| reply.and_call(call.0, call.1));
    let model = Model::start(move |request| {
        if request.mentions("refuse") {
            Reply::status(429)
        } else if request.mentions("break") {
            answer.clone().fault(Fault::InStream("Too busy.".into()))
        } else {
            answer.clone()
        }
    });

    let output = Command::new(peer("TURNSCOPE_TEST_MODEL_SDKS"))
        .env_clear()
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/peers/models/read.py"
        ))
        .arg(model.url())
        .output()
        .unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{complaints}");

    let bills = model.bills();
    let apis: Vec<_> = bills.iter().map(|bill| bill.api).collect();
    assert_eq!(apis, Api::ALL.map(|api| [api; 2]).concat());
    let expected = bills.chunks(2).flat_map(|plain_and_streamed| {
        let replies = plain_and_streamed.iter().map(|bill| {
            let billed = bill.tokens;
            let tokens = [
                billed.input,
                billed.output,
                billed.cache_read,
                billed.cache_write,
                billed.cache_write_1h,
                billed.reasoning,
            ];
            json!(["answered", text, calls, tokens])
        });
        replies.chain([json!(429), json!(true)])
    });
    let read = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let read: Vec<_> = read.map(Result::unwrap).collect();
    assert_eq!(read, expected.collect::<Vec<_>>());
}
