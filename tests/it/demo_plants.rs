//! `turnscope check` on the demo's noisy runs, with and without a planted regression.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

use crate::support::again::built;

fn run(program: &str, folder: &Path, events_file: &str, words: &str) -> Output {
    let mut command = Command::new(built(program));
    command.args(words.split_whitespace()).current_dir(folder);
    command
        .env("EVENTS_FILE", events_file)
        .env("TMPDIR", folder);
    command.env("OTEL_TRACES_EXPORTER", "none");
    command.env_remove("GITHUB_STEP_SUMMARY").output().unwrap()
}

fn demo(folder: &Path, events_file: &str, words: &str) {
    let output = run("examples/demo", folder, events_file, words);
    assert!(output.status.success(), "{output:?}");
}

/// The exit status and standard output.
fn turnscope(folder: &Path, words: &str) -> (i32, String) {
    let output = run("turnscope", folder, "events.jsonl", words);
    let text = String::from_utf8(output.stdout).unwrap();
    (output.status.code().unwrap(), text)
}

/// Each plant, with the words that name its cause.
const PLANTS: [(&str, &[&str]); 9] = [
    ("loop", &["identical call to Read", "Loop: Read LICENSE"]),
    ("drifting-loop", &["calls to Grep rose", "Drifting loop"]),
    ("slow-tool", &["the time of a call to Grep rose"]),
    (
        "huge-result",
        &["the size of a result of Read rose", "after Read Cargo.lock"],
    ),
    ("bigger-prompt", &["the system prompt grew"]),
    (
        "lost-cache",
        &["the prompt cache misses", "the system prompt changed"],
    ),
    (
        "wrong-answer",
        &["failed the evaluation findings_name_real_files"],
    ),
    ("rate-limit", &["rate limit (429)", "Rate limited"]),
    (
        "tool-description",
        &["the description or schema of Grep changed"],
    ),
];

#[test]
fn check_names_the_cause_of_each_plant_with_ten_runs_a_side() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    std::thread::scope(|scope| {
        scope.spawn(|| demo(folder, "main.jsonl", "--runs 10 --seed 0"));
        for (seed, (plant, _)) in (1..).zip(PLANTS) {
            let words = format!("--runs 10 --seed {seed} --plant {plant}");
            scope.spawn(move || demo(folder, plant, &words));
        }
    });
    for (plant, words) in PLANTS {
        // Other tests slow these runs down by turns, so only the plant in time is judged on it.
        let ignore = if plant == "slow-tool" {
            ""
        } else {
            "--ignore time"
        };
        let (status, text) = turnscope(
            folder,
            &format!("check {plant} --baseline main.jsonl {ignore}"),
        );
        let lines: Vec<&str> = text.lines().collect();
        assert!(
            words.iter().all(|words| lines[1].contains(words)),
            "{plant}:\n{text}"
        );
        assert_eq!(status, i32::from(plant != "tool-description"), "{text}");
        if status == 1 {
            let open = lines[2].strip_prefix("open: turnscope ").unwrap();
            assert!(turnscope(folder, open).1.contains("agent.run reviewer"));
        }
    }
}

/// The lines of the code blocks in `language`.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    let blocks = blocks.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'));
    blocks.flat_map(str::lines)
}

/// A line without the numbers and ids that differ from run to run.
fn shape(line: &str) -> String {
    let words = line.split_whitespace();
    let words = words.filter(|word| {
        !word.contains(char::is_numeric) && !["s", "ms"].contains(&word.trim_matches([',', ';']))
    });
    words.collect::<Vec<_>>().join(" ")
}

#[test]
fn the_manuals_commands_print_what_it_shows() {
    let pages = [
        include_str!("../../docs/check.md"),
        include_str!("../../docs/findings.md"),
    ];
    for page in pages {
        let folder = tempfile::tempdir().unwrap();
        let toml = Vec::from_iter(blocks(page, "toml")).join("\n");
        fs::write(folder.path().join("expectations.toml"), toml).unwrap();
        let mut printed = String::new();
        for line in blocks(page, "sh") {
            if let Some((file, words)) = line.split_once(" cargo run --example demo -- ") {
                demo(
                    folder.path(),
                    file.strip_prefix("EVENTS_FILE=").unwrap(),
                    words,
                );
            } else {
                let (status, text) =
                    turnscope(folder.path(), line.strip_prefix("turnscope ").unwrap());
                assert!(status < 2, "{line}\n{text}");
                printed += &text;
            }
        }
        let printed: Vec<String> = printed.lines().map(shape).collect();
        let is_steady = |line: &&str| {
            ["why:", "open:", "- "]
                .iter()
                .any(|lead| line.starts_with(lead))
                && !line.starts_with("- Time")
        };
        let shown: Vec<String> = blocks(page, "text").filter(is_steady).map(shape).collect();
        assert!(!shown.is_empty());
        for line in shown {
            assert!(printed.contains(&line), "{line}\n{printed:#?}");
        }
    }
}

#[test]
#[ignore = "takes two minutes"]
#[allow(clippy::print_stdout)]
fn an_unchanged_demo_raises_a_false_alarm_in_at_most_five_percent_of_200_pairs() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    std::thread::scope(|scope| {
        for seed in 0..6 {
            scope.spawn(move || demo(folder, "all.jsonl", &format!("--runs 50 --seed {seed}")));
        }
    });
    let mut runs = BTreeMap::<String, String>::new();
    let all = fs::read_to_string(folder.join("all.jsonl")).unwrap();
    for line in all.split_inclusive('\n') {
        let row: Value = serde_json::from_str(line).unwrap();
        if let Some(id) = row["run_id"].as_str() {
            *runs.entry(id.into()).or_default() += line;
        }
    }
    let mut runs = Vec::from_iter(runs.into_values());
    assert_eq!(runs.len(), 300);

    let (mut random, mut alarms) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..200 {
        random.shuffle(&mut runs);
        let (main, rest) = runs.split_at(random.usize(5..=50));
        fs::write(folder.join("main.jsonl"), main.concat()).unwrap();
        fs::write(
            folder.join("events.jsonl"),
            rest[..random.usize(5..=50)].concat(),
        )
        .unwrap();
        let (status, text) = turnscope(folder, "check --baseline main.jsonl");
        assert!(status < 2, "{text}");
        alarms += status;
    }
    println!("{alarms} false alarms in 200 pairs");
    assert!(alarms <= 10);
}
