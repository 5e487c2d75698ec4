//! The kinds of secrets and of harmless texts, and seeded properties of JSON and of cutting.

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;

const PASSWORD: &str = "Wq7plum4x";
const RANDOM: &str = concat!("Zx81Lq0vT5mN", "2wYb7Kd4Rj9Hs3Fg6Pc0");

fn clean_to(text: &str, max_bytes: usize) -> String {
    Redactor::new(Vec::new(), max_bytes)
        .clean(text)
        .into_owned()
}

fn lines(file: &str) -> impl Iterator<Item = String> {
    let cases = file.lines().filter(|line| !line.starts_with("## "));
    cases.map(|line| line.replace('⏎', "\n").replace('␛', "\x1b"))
}

/// Each text, and what it must become.
fn cases() -> Vec<(String, String)> {
    let secrets = lines(include_str!("secrets.txt")).map(|case| {
        let text = case
            .replace("«»", PASSWORD)
            .replace(['«', '»'], "")
            .replace("{R}", RANDOM)
            .replace("{H}", &"9f2c41d7e08b6a35".repeat(2));
        let kept: Vec<_> = case.split(['«', '»']).step_by(2).collect();
        (text, kept.join(MARKER))
    });
    let harmless = lines(include_str!("harmless.txt")).map(|text| (text.clone(), text));
    secrets.chain(harmless).collect()
}

fn assert_all(pairs: impl Iterator<Item = (String, String)>) {
    let wrong: Vec<_> = pairs
        .map(|(text, expected)| (clean_to(&text, 4096), expected))
        .filter(|(got, expected)| got != expected)
        .map(|(got, expected)| format!("got  {got}\nwant {expected}"))
        .collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn values_are_hidden_and_all_else_is_kept() {
    assert_all(cases().into_iter());
}

#[test]
fn the_same_holds_inside_json_and_inside_json_in_json() {
    let wrap = |text: String| json!({ "a": [json!({ "b": text }).to_string()] }).to_string();
    assert_all(cases().into_iter().map(|(a, b)| (wrap(a), wrap(b))));
}

#[test]
fn a_second_pass_changes_nothing() {
    assert_all(cases().into_iter().map(|(_, clean)| (clean.clone(), clean)));
}

#[test]
fn the_structure_of_json_says_what_a_value_is() {
    let shapes = |secret: Value| {
        json!([
            { "password": secret, "user": "app" },
            { "api_keys": [secret, secret] },
            { "credentials": { "value": secret, "type": "basic" } },
            { "name": "DB_PASSWORD", "value": secret },
            ["gh", "--token", secret, "status"],
            { "headers": [["x-api-key", secret], ["accept", "json"]] },
            { "selector": "input[name=password]", "text": secret },
        ])
    };
    let pairs = [json!("swordfish"), json!(1234)].map(shapes);
    assert_all(
        pairs
            .iter()
            .map(|it| (it.to_string(), shapes(MARKER.into()).to_string())),
    );
    let command = clean_to(r#"["mysql", "-pswordfish", "main"]"#, 99);
    assert_eq!(command, r#"["mysql", "-p[redacted]", "main"]"#);
}

#[test]
fn nearly_all_random_keys_are_caught() {
    let mut rng = Rng::with_seed(3);
    let base64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    let alphabets = [
        base64,
        &base64[26..],
        &format!("{base64}-_"),
        &format!("{base64}+/"),
    ];
    for alphabet in alphabets.map(str::as_bytes) {
        let is_caught = |_: &u32| {
            let key: String = (0..40)
                .map(|_| char::from(*rng.choice(alphabet).unwrap()))
                .collect();
            clean_to(&format!("use {key} now"), 99) == "use [redacted] now"
        };
        let caught = (0..1000).filter(is_caught).count();
        assert!(caught >= 970, "{caught} of {}", alphabet.escape_ascii());
    }
}

fn random_text(rng: &mut Rng, cases: &[(String, String)]) -> String {
    let piece = |rng: &mut Rng| {
        let chars: Vec<_> = rng.choice(cases).unwrap().0.chars().collect();
        let part = chars.iter().skip(rng.usize(..8)).take(rng.usize(..80));
        part.chain(rng.choice(&['"', '\\', '\n', '語', '😀', '\u{1}']))
            .collect::<String>()
    };
    (0..rng.usize(..4)).map(|_| piece(rng)).collect()
}

fn random_json(rng: &mut Rng, cases: &[(String, String)], depth: u8) -> Value {
    let keys = [
        "password", "name", "value", "id", "api_key", "a\"b", "語", "",
    ];
    match rng.u8(..if depth == 0 { 3 } else { 7 }) {
        0 => rng
            .choice([json!(null), json!(true), json!(-1.5), json!(7)])
            .unwrap(),
        1 | 2 => random_text(rng, cases).into(),
        3 => random_json(rng, cases, depth - 1).to_string().into(),
        4 => (0..rng.usize(..4))
            .map(|_| random_json(rng, cases, depth - 1))
            .collect(),
        _ => (0..rng.usize(..5))
            .map(|_| {
                (
                    rng.choice(keys).unwrap(),
                    random_json(rng, cases, depth - 1),
                )
            })
            .collect(),
    }
}

/// `value` with every scalar replaced by `leaf`.
fn skeleton(value: &Value, leaf: &str) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| skeleton(item, leaf)).collect(),
        Value::Object(map) => map.iter().map(|(k, v)| (k, skeleton(v, leaf))).collect(),
        _ => leaf.into(),
    }
}

#[test]
fn redacted_json_is_valid_json_with_the_same_keys() {
    let (mut rng, cases) = (Rng::with_seed(5), cases());
    for _ in 0..2000 {
        let value = json!([random_json(&mut rng, &cases, 4)]);
        let text = match rng.bool() {
            true => format!("{value}"),
            false => format!("{value:#}"),
        };
        let room_for_keys = skeleton(&value, MARKER).to_string().len();
        for limit in [usize::MAX, room_for_keys + rng.usize(..200)] {
            let clean = clean_to(&text, limit);
            let parsed: Value = serde_json::from_str(&clean).expect(&clean);
            assert!(clean.len() <= limit, "{limit}: {clean}");
            assert_eq!(
                skeleton(&parsed, ""),
                skeleton(&value, ""),
                "{limit}: {text}"
            );
        }
        // With no room for the keys, or with only the head of the text, it is still valid.
        let limit = rng.usize(5..200);
        let start = head(&text, limit + rng.usize(4..400));
        if start.len() > limit {
            let clean = clean_to(start, limit);
            assert!(clean.len() <= limit, "{limit}: {clean}");
            serde_json::from_str::<Value>(&clean).expect(&clean);
        }
    }
}

#[test]
fn any_text_is_cut_to_its_limit() {
    let (mut rng, cases) = (Rng::with_seed(9), cases());
    for _ in 0..20_000 {
        let (text, limit) = (random_text(&mut rng, &cases), rng.usize(3..300));
        assert!(clean_to(&text, limit).len() <= limit, "{limit}: {text}");
    }
}

#[test]
fn the_cut_never_exposes_part_of_a_secret() {
    let mut rng = Rng::with_seed(7);
    for _ in 0..500 {
        let filler: String = (0..rng.usize(..40))
            .map(|_| rng.choice(['a', ' ', 'é', '語']).unwrap())
            .collect();
        let limit = rng.usize(3..120);
        let text = format!("{filler} sk-{} {filler}", "Q".repeat(30));
        for text in [json!({ "a": text }).to_string(), text] {
            let clean = clean_to(&text, limit);
            assert!(
                clean.len() <= limit && !clean.contains('Q'),
                "{limit}: {clean}"
            );
        }
    }
}

#[test]
fn overlapping_patterns_leave_no_fragment() {
    let redactor = Redactor::new(vec![Regex::new(r"two@db[^ ]+").unwrap()], 4096);
    let clean = redactor.clean("at pg://app:hunter-two@db/x9 now");
    assert_eq!(clean, "at pg://app:[redacted] now");
    assert_eq!(redactor.redactions(), 1);
}

#[test]
fn a_users_pattern_may_span_the_structure_of_json() {
    let redactor = Redactor::new(
        vec![Regex::new(r#""ssn":"?[0-9]+|T-[0-9]+"#).unwrap()],
        4096,
    );
    assert_eq!(
        redactor.clean(r#"[{"ssn":"12"},{"ssn":34},"see T-5"]"#),
        r#"[{"ssn":"[redacted]"},{"ssn":"[redacted]"},"see [redacted]"]"#
    );
}

#[test]
fn keys_name_secrets_and_measures_do_not() {
    for key in "db.password apiKey X-API-KEY http.request.header.authorization http.request.header.cookie pin".split(' ') {
        assert!(is_secret_name(key), "{key}");
    }
    let others = "gen_ai.usage.input_tokens gen_ai.token.type llm.token_count.prompt key \
        gen_ai.server.time_to_first_token max_tokens rpc.response.status_code progressToken";
    for key in others.split(' ') {
        assert!(!is_secret_name(key), "{key}");
    }
}

#[test]
fn content_keys_are_known_under_any_prefix() {
    let content = "gen_ai.tool.call.arguments gen_ai.tool.call.result gen_ai.input.messages \
        gen_ai.system_instructions gen_ai.tool.definitions gen_ai.prompt gen_ai.completion.0.role \
        lk.chat_ctx lk.response.text crewai.task.description mcp.request.argument.path \
        tool.input.command gen_ai.retrieval.query.text input.value output.value llm.input_messages.0.message.content \
        llm.prompt_template.variables retrieval.documents.0.document.content tool.parameters \
        gcp.vertex.agent.llm_request gcp.vertex.agent.tool_call_args gcp.vertex.agent.data \
        langfuse.observation.input langfuse.trace.output traceloop.entity.input ai.prompt.messages \
        ai.response.text ai.response.object ai.response.toolCalls ai.toolCall.args ai.values \
        mlflow.spanInputs pydantic_ai.all_messages all_messages_events final_result tool_response \
        request_data braintrust.input_json acme.llm.reply system_prompt";
    for key in content.split(' ') {
        assert!(is_content_key(key), "{key}");
    }
    let others = "gen_ai.prompt.name gen_ai.usage.prompt_tokens llm.token_count.prompt \
        llm.cost.completion gen_ai.token.usage.input gen_ai.request.model gen_ai.response.id \
        gen_ai.output.type gen_ai.tool.call.id gen_ai.tool.call.outcome input.mime_type \
        gen_ai.request.message_count gen_ai.response.finish_reasons ai.prompt.toolChoice.type \
        turnscope.prompt_sha turnscope.bytes_in turnscope.tools_sha exception.message message \
        http.request.method prompt_bytes gen_ai.evaluation.score.value code.function.name";
    for key in others.split(' ') {
        assert!(!is_content_key(key), "{key}");
    }
    assert!(is_content_event("gen_ai.user.message") && is_content_event("gen_ai.choice"));
    assert!(!is_content_event("gen_ai.evaluation.result") && !is_content_event("sent the prompt"));
}
