//! docs/instrument.md quotes a program that runs, and shows the tree that it makes.

use std::process::{Command, Stdio};

use serde_json::json;
use turnscope::events::{Node, Tree};

use crate::support::again::{built, isolated};
use crate::support::model::{Model, Reply};
use crate::support::scratch::Scratch;

const GUIDE: &str = include_str!("../../docs/instrument.md");

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let all = GUIDE.split("```").skip(1).step_by(2);
    all.filter_map(move |block| block.strip_prefix(language))
}

#[test]
fn each_piece_of_code_is_part_of_code_that_compiles() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let example = words(concat!(
        include_str!("../../examples/agent_loop.rs"),
        include_str!("../../docs/models.md")
    ));
    assert!(blocks("rust\n").count() >= 6);
    for block in blocks("rust\n") {
        assert!(example.contains(&words(block)), "{block}");
    }
}

#[test]
fn the_example_makes_the_tree_that_the_guide_shows() {
    let model = Model::replying([
        Reply::call("echo", json!({"text": "hello"})),
        Reply::call("delegate", json!({"task": "Summarise it"})),
        Reply::text("A greeting."),
        Reply::call("publish", json!({"text": "A greeting."})),
        Reply::text("You did not approve it."),
    ]);
    let scratch = Scratch::new();
    let mut command = Command::new(built("examples/agent_loop"));
    let output = isolated(&mut command, scratch.folder.path())
        .envs([("OTEL_TRACES_EXPORTER", "none"), ("OPENAI_API_KEY", "none")])
        .env("OPENAI_BASE_URL", model.url() + "/v1")
        .args(["gpt-5", "Publish a summary"])
        .arg(built("examples/mcp_server"))
        .stdin(Stdio::null())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");

    let tree = Tree::parse(scratch.text().as_bytes()).unwrap();
    let names: Vec<_> = tree.nodes().map(Node::name).collect();
    let shown: Vec<_> = blocks("text\n").next().unwrap().lines().collect();
    assert_eq!(names.len(), shown.len(), "{tree}");
    for (name, line) in names.iter().zip(shown) {
        assert!(line.contains(name), "{name} in {line}\n{tree}");
    }
    let rows = scratch.rows("spans.v1");
    let counted = rows.iter().filter(|row| row["output_tokens"].is_u64());
    assert_eq!(counted.count(), model.bills().len());
}
