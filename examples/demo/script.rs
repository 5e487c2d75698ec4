//! A scripted stand-in for a model. It replies in the shape of OpenAI's chat completions.

use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::plant::Plant;

/// Long enough to see in a waterfall.
const THINKING_MS: u64 = 40;
const BYTES_PER_TOKEN: usize = 4;
const ROUNDS_OF_A_LOOP: usize = 6;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Scenario {
    /// Two turns, with a tool error, a refusal and a repeated read
    Review,
    /// The same job in six turns, going round in circles
    Wander,
    /// No two runs alike: three to five turns, and now and then a tool error or a wrong answer
    Noisy,
}

type Call = (&'static str, Value);

/// What the model does in one run.
pub(crate) struct Script {
    /// The calls of each turn. The report follows those of the last.
    turns: Vec<Vec<Call>>,
    thinking: Duration,
    is_wrong: bool,
    is_rate_limited: bool,
    provider: Mutex<Provider>,
}

/// What a provider remembers between requests.
#[derive(Default)]
struct Provider {
    /// The tools and the messages of the last request that it answered.
    cached: Vec<Value>,
    just_refused: bool,
}

fn read(path: &str) -> Call {
    ("Read", json!({"path": path}))
}

fn grep(pattern: &str, path: &str) -> Call {
    ("Grep", json!({"pattern": pattern, "path": path}))
}

impl Script {
    pub(crate) fn new(scenario: Scenario, plant: Option<Plant>, random: &mut Rng) -> Self {
        let bash = |command| ("Bash", json!({"command": command}));
        let unsafe_code = grep(r"\bunsafe (fn|\{)", "src");
        let mut turns = match scenario {
            Scenario::Review => {
                let reads = [read("src/lib.rs"), read("SAFETY.md")];
                let commands = [bash("cargo --version"), bash("git push --force")];
                let first = [&[unsafe_code][..], &reads, &commands].concat();
                vec![first, vec![read("src/lib.rs")]]
            }
            Scenario::Wander => {
                let circles = vec![vec![read("src/lib.rs"), read("SAFETY.md")]; 4];
                [vec![vec![unsafe_code]], circles, vec![Vec::new()]].concat()
            }
            Scenario::Noisy => noisy_turns(random),
        };
        let detour = detour(plant, random).into_iter();
        turns.splice(1..1, detour.map(|call| vec![call]));
        if plant == Some(Plant::HugeResult) {
            turns[0].push(read("Cargo.lock"));
        }
        let is_noisy = scenario == Scenario::Noisy;
        let thinking_ms = if is_noisy {
            random.u64(30..60)
        } else {
            THINKING_MS
        };
        Self {
            turns,
            thinking: Duration::from_millis(thinking_ms),
            is_wrong: plant == Some(Plant::WrongAnswer) || (is_noisy && random.u8(..20) == 0),
            is_rate_limited: plant == Some(Plant::RateLimit),
            provider: Mutex::default(),
        }
    }

    /// The HTTP status and the body.
    pub(crate) async fn reply(&self, request: &Value) -> (u16, Value) {
        let messages = request["messages"].as_array().cloned().unwrap_or_default();
        let prompt = [&[request["tools"].clone()][..], &messages].concat();
        let Some(cached_tokens) = self.admit(&prompt) else {
            return (429, json!({"error": {"message": "Rate limit reached"}}));
        };
        tokio::time::sleep(self.thinking).await;

        let is_ours = |message: &&Value| message["role"] == "assistant";
        let turn = messages.iter().filter(is_ours).count();
        let mut calls = self.turns.get(turn).cloned().unwrap_or_default();
        if turn + 1 >= self.turns.len() {
            let report = json!({"title": "Unsafe code", "findings": self.findings(&messages)});
            calls.push(("create_report", report));
        }
        let calls = calls.iter().enumerate().map(|(nth, (name, arguments))| {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            json!({"id": format!("call_{turn}_{nth}"), "type": "function", "function": function})
        });
        let message = json!({"role": "assistant", "tool_calls": Value::from_iter(calls)});
        let usage = json!({
            "prompt_tokens": prompt.iter().map(tokens).sum::<usize>(),
            "prompt_tokens_details": {"cached_tokens": cached_tokens},
            "completion_tokens": tokens(&message),
        });
        let choice = json!({"message": message, "finish_reason": "tool_calls"});
        (
            200,
            json!({"object": "chat.completion", "usage": usage, "choices": [choice]}),
        )
    }

    /// How many tokens at the start of `prompt` are cached; none if the request is refused.
    fn admit(&self, prompt: &[Value]) -> Option<usize> {
        let mut provider = self.provider.lock().unwrap();
        provider.just_refused = self.is_rate_limited && !provider.just_refused;
        if provider.just_refused {
            return None;
        }
        let cached = std::mem::replace(&mut provider.cached, prompt.to_vec());
        let same = cached
            .iter()
            .zip(prompt)
            .take_while(|(old, new)| old == new);
        Some(same.map(|(part, _)| tokens(part)).sum())
    }

    /// What `Grep`, the first call, really found.
    fn findings<'a>(&self, messages: &'a [Value]) -> Vec<&'a str> {
        if self.is_wrong {
            return vec!["src/ffi.rs:12: a raw pointer outlives its buffer"];
        }
        let found = messages.iter().find(|message| message["role"] == "tool");
        let found = found.and_then(|message| message["content"].as_str());
        found.unwrap_or_default().lines().collect()
    }
}

fn tokens(value: &Value) -> usize {
    value.to_string().len() / BYTES_PER_TOKEN
}

fn noisy_turns(random: &mut Rng) -> Vec<Vec<Call>> {
    let mut files = ["examples/demo/plant.rs", "examples/sigterm.rs", "LICENSE"];
    random.shuffle(&mut files);
    let mut turns = vec![vec![grep("unsafe", "examples/demo/main.rs")]];
    turns.extend(
        files[..random.usize(1..=3)]
            .iter()
            .map(|file| vec![read(file)]),
    );
    if random.u8(..4) == 0 {
        turns[1].push(read("SAFETY.md"));
    }
    turns.push(Vec::new());
    turns
}

/// The calls that a plant adds, each in a turn of its own.
fn detour(plant: Option<Plant>, random: &mut Rng) -> Vec<Call> {
    let rounds = 0..ROUNDS_OF_A_LOOP + random.usize(..3);
    let guess = |round| grep(&format!("unsafe_block_{round}"), "src/lib.rs");
    match plant {
        Some(Plant::Loop) => rounds.map(|_| read("LICENSE")).collect(),
        Some(Plant::DriftingLoop) => rounds.map(guess).collect(),
        _ => Vec::new(),
    }
}
