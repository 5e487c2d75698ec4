//! The skimmer against the library's parser, on seeded lines that are nearly right.

use turnscope::events::{Block, Reader, ValueType};

use super::keys::SKIMMED;
use super::*;

/// Values of every type, and many that only look like one.
#[rustfmt::skip]
const ODD_VALUES: [&str; 48] = [
    "null", "true", "false", "0", "7", "-1", "-0", "1.5", "12.0", "1e2", "1E400", "01", "1.", " 1",
    "1 ", "4294967296", "18446744073709551616", "NaN", "Infinity", "1,\"x\":2", "\"\"", "\"a\"",
    "\"é\"", "\"\\n\"", "\"\\ud800\"", "\"\\q\"", "\"\t\"", "\"a", "\"maybe\"", "\"true\"", "\"3\"",
    "[]", "[1,]", "{}", "{\"a\":1}", "{\"a\":\"b\",}", "{\"a\":\"\\ud800\"}", "{\"a\":{\"b\":1E400}}",
    "1.e2", ".5", "00.5", "0.000000000000125", "1234567890123456.5", "9999999999999999999", "nul",
    "\"a longer text\u{1}\"", "\"tools/list\"", "\"runs.v1\"",
];

fn good_value(name: &str, value_type: ValueType, random: &mut fastrand::Rng) -> &'static str {
    let values: &[&str] = match (name, value_type) {
        ("mcp_method", _) => &["\"tools/call\""],
        ("error_channel", _) => &["null", "null", "\"\"", "\"crash\""],
        ("event", _) => &["\"start\"", "\"end\"", "\"open\""],
        ("kind", _) => &["\"turn\"", "\"model_call\"", "\"wait\""],
        (_, ValueType::Text) => &["\"a\"", "\"ab\"", "\"è\"", "\"más de 8 # !bytes\"", "null"],
        (_, ValueType::Map) => &[
            "{}",
            "{\"a\":\"b\"}",
            "{\"a\":\"\\\"\", \"c\":\"d\"}",
            "null",
        ],
        (_, ValueType::Bool) => &["true", "false"],
        (_, ValueType::Float) => &[
            "1.5",
            "20",
            "0.125",
            "731.27151177519753",
            "0.00012345678901234567",
            "null",
        ],
        _ => &["1", "12", "12345678", "4109876543", "null"],
    };
    random.choice(values).unwrap()
}

/// The rows of one writer, who has an order of keys and a way of spacing.
fn rows_of_a_writer(random: &mut fastrand::Rng, file: &mut Vec<String>) {
    let schemas = [
        ("events.v1", 0),
        ("served.v1", 0),
        ("runs.v1", 1),
        ("spans.v1", 2),
    ];
    let (schema, position) = random.choice(schemas).unwrap();
    let decides = ["ok", "event", "kind", "run_id"];
    let mut keys = SKIMMED[position].1.to_vec();
    keys.retain(|(name, _)| decides.contains(name) || random.bool());
    // Keys of another schema, which may also be this one's a second time.
    for _ in 0..random.u8(..3) {
        let (_, others) = SKIMMED[random.usize(..3)];
        keys.push(*random.choice(others).unwrap());
    }
    keys.push(("unknown", ValueType::Text));
    random.shuffle(&mut keys);
    keys.insert(
        random.usize(..2) * random.usize(..keys.len()),
        ("schema", ValueType::Text),
    );
    let (colon, comma) = random
        .choice([(":", ","), (": ", ", "), (" :", " ,")])
        .unwrap();
    for _ in 0..40 {
        let odd = random.usize(..keys.len() * 2);
        let members = keys
            .iter()
            .enumerate()
            .map(|(position, &(name, value_type))| match name {
                _ if position == odd => {
                    format!("\"{name}\"{colon}{}", random.choice(ODD_VALUES).unwrap())
                }
                "schema" => format!("\"schema\"{colon}\"{schema}\""),
                _ => format!("\"{name}\"{colon}{}", good_value(name, value_type, random)),
            });
        let members = members.collect::<Vec<_>>().join(comma);
        let ends = [
            "",
            "}}",
            ",}",
            ",\"ok\":true}",
            ",\"turn\":3}",
            ",\"schema\":\"x\"}",
        ];
        file.push(format!(
            "{{{members}{}\n",
            ends.get(random.usize(..60)).unwrap_or(&"}")
        ));
    }
}

#[test]
fn the_fast_reader_and_the_full_one_agree_on_every_line() {
    let (mut skimmed, mut damaged) = (0, 0);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..90 {
        let mut lines = Vec::new();
        (0..random.u8(1..14)).for_each(|_| rows_of_a_writer(&mut random, &mut lines));
        if random.bool() {
            random.shuffle(&mut lines);
        }
        let file = lines.concat();
        let (mut reader, mut block) = (Reader::new("", file.as_bytes()), Block::default());
        while reader.read_block(&mut block).unwrap() {
            let mut skimmer = Skimmer::default();
            let lines = block
                .lines()
                .map(|line| (line, skimmer.skim(line.bytes().unwrap())));
            let lines: Vec<_> = lines.collect();
            let mut briefs = skimmer.into_briefs();
            for (line, changes) in lines {
                let (bytes, full) = (line.bytes().unwrap(), line.row());
                damaged += usize::from(full.is_err());
                // A line that the skimmer leaves alone goes to the library's parser.
                if let Some(fast) = changes.and_then(|changes| briefs.next(changes)) {
                    let text = String::from_utf8_lossy(bytes);
                    let Ok(Some(row)) = &full else {
                        panic!("{full:?}: {text}")
                    };
                    assert_eq!(*fast, Brief::of(row), "{text}");
                    skimmed += 1;
                }
            }
        }
    }
    assert!(skimmed > 5000 && damaged > 5000, "{skimmed} {damaged}");
}
