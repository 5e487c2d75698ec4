//! The reader that the commands share.

use std::io::Write;

use serde_json::json;
use turnscope::events::Reader;

use crate::support::events::{Events, Folder, Ran};

const COMMANDS: [&str; 4] = [
    "report --by tenant",
    "tree --all",
    "gate --last=3",
    "usage -o -",
];

fn results(folder: &Folder, files: &str) -> Vec<String> {
    let result = |command| folder.run(&format!("{command} {files}")).stdout;
    let results = COMMANDS.map(result).to_vec();
    assert!(
        results
            .iter()
            .all(|result| result.contains("acme") || result.contains("run-"))
    );
    results
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let file = Events::random(1, 8).to_string();
    let folder = Folder::with(&file);
    let expected = results(&folder, "");
    let utf16 = format!("\u{feff}{file}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let variants: [Vec<u8>; 5] = [
        format!("\u{feff}{}", file.replace('\n', "\r\n\r\n")).into(),
        file.trim_end().replace("\":", "\" : ").into(),
        file.replace("{\"", "{\"added\":{\"ok\":[1]},\"").into(),
        // An escape sends every row through the library's parser.
        file.replace(".v1", "\\u002ev1").into(),
        utf16,
    ];
    for (number, variant) in variants.iter().enumerate() {
        folder.write("saved.jsonl", variant);
        assert_eq!(
            results(&folder, "saved.jsonl"),
            expected,
            "variant {number}"
        );
    }
}

#[test]
fn rows_may_come_from_several_files_in_any_order_or_from_a_pipe() {
    let file = Events::random(2, 8).to_string();
    let folder = Folder::with(&file);
    let expected = results(&folder, "");
    let lines: Vec<&str> = file.split_inclusive('\n').collect();
    let parts: Vec<String> = lines
        .chunks(lines.len() / 3 + 1)
        .map(<[_]>::concat)
        .collect();
    let mut oldest = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    oldest.write_all(parts[0].as_bytes()).unwrap();
    folder.write("log.2.gz", oldest.finish().unwrap());
    folder.write("log.1", &parts[1]);
    folder.write("log", &parts[2]);

    assert_eq!(results(&folder, "log --rotated"), expected);
    assert_eq!(results(&folder, "log.2.gz log.1 log"), expected);
    assert_eq!(
        folder.json("report log log.1 log.2.gz ./log"),
        folder.json("report")
    );
    folder
        .run("gate log log.1 log.2.gz --max-error-rate 1")
        .expect(0, "judged 8 runs");
    assert_eq!(
        COMMANDS
            .map(|words| folder.pipe(&file, &format!("{words} -")).stdout)
            .to_vec(),
        expected
    );
    Ran::of(folder.command("gate").env("EVENTS_FILE", "absent")).expect(2, "cannot read absent");
    Ran::of(folder.command("tree").env("EVENTS_FILE", "off")).expect(2, "EVENTS_FILE is off");
}

#[test]
fn tree_and_report_go_on_past_a_damaged_line_and_say_where_it_is() {
    // Several megabytes, so that threads share the file.
    let events = Events::random(3, 1000);
    let file = events.to_string();
    let whole = Folder::with(&file);
    let damaged = Folder::with(format!("{file}{{\"schema\":\"ev\n{file}"));
    let place = format!(
        "events.jsonl:{}: the line ends in the middle",
        events.rows.len() + 1
    );
    damaged
        .run("tree")
        .expect(0, &place)
        .expect(0, "run run-999");
    damaged.run("report").expect(0, &place);
    assert_eq!(damaged.json("report")["damaged_lines"], 1);
    assert_eq!(damaged.json("usage")["total"], whole.json("usage")["total"]);
    Folder::with("tool,ok\nRead,true\n")
        .run("report")
        .expect(2, "no line is a row");
}

#[test]
fn the_quick_parser_finds_the_same_damage_as_the_library() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut file = Events::random(4, 300).to_string().into_bytes();
    for _ in 0..2000 {
        let at = random.usize(..file.len());
        file[at] = random.choice(*b"\"\\{}[],:-.e0 \n\0\xff").unwrap();
    }
    let mut damaged_lines = 0;
    Reader::new("", &file[..])
        .for_each(|row| damaged_lines += u64::from(row.is_err()))
        .unwrap();
    let folder = Folder::with("");
    folder.write("events.jsonl", file);
    assert!(damaged_lines > 500);
    assert_eq!(folder.json("report")["damaged_lines"], damaged_lines);
    for command in [
        "tree --all",
        "report --format html",
        "diff events.jsonl events.jsonl",
        "usage",
    ] {
        folder.run(command).expect(0, "damaged line");
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_keeps_the_verdict() {
    let folder = Folder::with(Events::random(5, 200));
    for (words, status) in [
        ("tree --all", 0),
        ("report --by run --format json", 0),
        ("report --format csv", 0),
        ("report --format html", 0),
        ("gate --max-error-rate 0", 1),
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        let ran = Ran::of(folder.command(words).stdout(writer));
        assert_eq!((ran.status, &*ran.stderr), (status, ""), "{words}");
    }
}

#[test]
fn no_name_becomes_a_command_in_a_workflow_s_log() {
    let name = " ::error::###[error]";
    let mut events = Events::default();
    events.start(name, json!({})).model(json!({"model": name}));
    let folder = Folder::with(events.call(name, json!({})).end(json!({})));
    folder.write("prices.json", r#"{"models": {}}"#);
    for words in [
        "tree",
        "tree --list",
        "report --by run",
        "report --by run --format csv",
        "diff events.jsonl events.jsonl",
        "gate --format json",
        "usage --prices prices.json",
    ] {
        let ran = folder.run(words);
        ran.expect(0, "error]");
        let mut lines = ran.stdout.lines().chain(ran.stderr.lines());
        let is_command = |line: &str| line.contains("##[") || line.trim_start().starts_with("::");
        assert!(!lines.any(is_command), "{ran:?}");
    }
    assert_eq!(folder.json("report")["tools"][0]["tool"], name);
}
