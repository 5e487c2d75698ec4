//! No variable stops the agent, and paths are read as a shell would have left them.

use std::fs;
use std::path::Path;

use tempfile::tempdir;
use turnscope::{AlertKind, Export};

use crate::support::again::{agent_process, is_agent};
use crate::support::collector::Collector;
use crate::support::exporting::{Agent, PATIENCE, builder_in, call_tools, to};

/// How many of one span arrive, after an alert that names the variable.
fn delivered_despite(name: &str, value: &str) -> usize {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url());
    let mut agent = Agent::from(builder_in(folder.path()).env([endpoint, (name, value)]));
    agent.call_tools(1);
    agent.shutdown_within(PATIENCE);
    assert_eq!(agent.alert_kinds(), [AlertKind::BadSetting], "{name}");
    let message = agent.alert(AlertKind::BadSetting).message;
    assert!(
        message.starts_with(name) && !message.contains("hunter2"),
        "{message}"
    );
    collector.spans().len()
}

#[test]
fn a_bad_variable_is_an_alert_and_the_default() {
    for (name, value) in [
        ("OTEL_SDK_DISABLED", "1"),
        ("OTEL_SDK_DISABLED", "yes"),
        ("OTEL_TRACES_EXPORTER", "console"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "thrift"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_METRICS_EXPORTER", "prometheus"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
        ("OTEL_TRACES_SAMPLER", "jaeger_remote"),
        ("OTEL_RESOURCE_ATTRIBUTES", "team"),
        ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "-1"),
        ("TURNSCOPE_SPOOL_MAX_BYTES", "1GB"),
        ("TURNSCOPE_SPOOL_DIR", "${workspaceFolder}/spool"),
        ("TURNSCOPE_ROTATE_BYTES", "10MB"),
        ("TURNSCOPE_CAPTURE_CONTENT", "maybe"),
        ("TURNSCOPE_STALL_AFTER_MS", "-1"),
        ("TURNSCOPE_REDACT", "hunter2("),
    ] {
        assert_eq!(delivered_despite(name, value), 1, "{name}={value}");
    }
}

#[test]
fn a_bad_variable_that_says_where_spans_go_switches_export_off() {
    const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
    const HEADERS: &str = "OTEL_EXPORTER_OTLP_HEADERS";
    let folder = tempdir().unwrap();
    let not_pem = folder.path().join("not.pem");
    fs::write(&not_pem, "hunter2").unwrap();
    for (name, value) in [
        (ENDPOINT, "localhost:4318"),
        (ENDPOINT, "\"http://me:hunter2@localhost\""),
        (ENDPOINT, "ftp://me:hunter2@localhost"),
        (ENDPOINT, "http://localhost:99999"),
        (ENDPOINT, "http://:4318"),
        (HEADERS, "Authorization: Bearer hunter2"),
        (HEADERS, "Authorization: Basic hunter2=="),
        (HEADERS, "x-key=hunter2%0Ahost: elsewhere"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", not_pem.to_str().unwrap()),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "-----BEGIN hunter2"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "${hunter2}/ca.pem"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "key.pem"),
    ] {
        assert_eq!(delivered_despite(name, value), 0, "{name}={value}");
    }
}

#[test]
fn a_bad_value_in_code_is_an_error_whatever_the_variables_are() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let builder = || builder_in(folder.path()).env([("OTEL_TRACES_SAMPLER", "sometimes")]);
    for (builder, setting) in [
        (builder().export(Export::off()).redact("("), "redact"),
        (
            builder().export(Export::new().endpoint("nowhere")),
            "Export::endpoint",
        ),
        (
            builder().export(to(&collector).header("a b", "c")),
            "Export::header",
        ),
    ] {
        let built = builder.build::<tracing_subscriber::Registry>();
        assert_eq!(built.map(drop).unwrap_err().setting(), setting);
    }
}

#[test]
fn a_bad_variable_for_traces_leaves_the_general_one_in_force() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let builder = builder_in(folder.path()).export(to(&collector)).env([
        ("OTEL_EXPORTER_OTLP_TRACES_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
    ]);
    let agent = Agent::from(builder);
    agent.call_tools(1);
    agent.flush(PATIENCE);
    assert_eq!(collector.requests()[0].headers["content-encoding"], "gzip");
}

#[test]
fn the_standard_length_limits_cut_text() {
    const GENERAL: &str = "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT";
    const FOR_SPANS: &str = "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT";
    for (variables, limit) in [
        (&[(GENERAL, "50")][..], 50),
        (&[(GENERAL, "50"), (FOR_SPANS, "80")], 80),
        (&[(GENERAL, "50"), ("TURNSCOPE_MAX_TEXT_BYTES", "900")], 50),
    ] {
        let (collector, folder) = (Collector::start(), tempdir().unwrap());
        let builder = builder_in(folder.path()).env(variables.iter().copied());
        let agent = Agent::from(builder.export(to(&collector)));
        agent.within(|| drop(tracing::info_span!("step", note = "word ".repeat(2000))));
        agent.flush(PATIENCE);
        let note = collector.spans()[0].attributes["note"].clone();
        let length = note.as_str().unwrap().chars().count();
        assert!((limit - 20..=limit).contains(&length), "{note}");
    }
}

#[test]
fn the_standard_length_limit_cuts_names_in_the_export_but_not_in_the_file() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let builder = builder_in(folder.path()).env([("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "3")]);
    let agent = Agent::from(builder.export(to(&collector)));
    agent.within(|| turnscope::model_call("p", "ñandú").trace_blocking(|_| ()));
    agent.flush(PATIENCE);
    assert_eq!(
        collector.spans()[0].attributes["gen_ai.request.model"],
        "ñan"
    );
    let rows = fs::read_to_string(folder.path().join("events.jsonl")).unwrap();
    assert!(rows.contains("ñandú"), "{rows}");
}

#[cfg(unix)]
#[test]
fn a_service_name_that_is_empty_is_unset_and_one_that_is_not_utf8_is_an_alert() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    for (name, value, alerts) in [
        ("OTEL_RESOURCE_ATTRIBUTES", &b"service.name="[..], 0),
        ("OTEL_SERVICE_NAME", b"caf\xe9", 1),
    ] {
        let collector = Collector::start();
        let builder = turnscope::builder().env([(name, OsStr::from_bytes(value))]);
        let mut agent = Agent::from(builder.no_events_file().export(to(&collector).no_spool()));
        agent.call_tools(1);
        agent.shutdown_within(PATIENCE);
        assert_ne!(collector.spans()[0].service, "");
        assert_eq!(agent.alert_kinds(), [AlertKind::BadSetting].repeat(alerts));
    }
}

fn files_below(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match entry.path().is_dir() {
            true => {
                let below = files_below(&entry.path()).into_iter();
                files.extend(below.map(|file| format!("{name}/{file}")));
            }
            false => files.push(name),
        }
    }
    files
}

#[test]
fn a_path_from_a_clients_configuration_is_expanded_or_an_alert() {
    if is_agent() {
        let builder = turnscope::builder().export(Export::off());
        let _telemetry = builder.init().unwrap();
        return call_tools(1);
    }
    for (value, file, is_bad) in [
        ("~/e.jsonl", "home/e.jsonl", false),
        ("${HOME}/e.jsonl", "home/e.jsonl", false),
        ("$HOME/${SUB}/e.jsonl", "home/logs/e.jsonl", false),
        ("%HOME%/e.jsonl", "home/e.jsonl", false),
        ("${userHome}/e.jsonl", "home/e.jsonl", false),
        ("${env:SUB}/e.jsonl", "logs/e.jsonl", false),
        ("\"~/e.jsonl\"\r", "home/e.jsonl", false),
        ("a$b~/100%.jsonl", "a$b~/100%.jsonl", false),
        (" ", "events.jsonl", false),
        ("${workspaceFolder}/e.jsonl", "events.jsonl", true),
        ("$UNSET/e.jsonl", "events.jsonl", true),
        ("~nobody/e.jsonl", "events.jsonl", true),
    ] {
        let folder = tempdir().unwrap();
        let output = agent_process(folder.path(), "")
            .env("HOME", folder.path().join("home"))
            .envs([("EVENTS_FILE", value), ("SUB", "logs")])
            .output()
            .unwrap();
        assert_eq!(files_below(folder.path()), [file], "{value}");
        let told = String::from_utf8(output.stderr).unwrap();
        assert_eq!(told.contains("bad_setting: EVENTS_FILE"), is_bad, "{told}");
    }
}

#[test]
fn the_spools_path_is_expanded_too() {
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    let home = folder.path().to_str().unwrap();
    let variables = [("HOME", home), ("TURNSCOPE_SPOOL_DIR", "${HOME}/kept")];
    let builder = builder_in(folder.path()).env(variables);
    let mut agent = Agent::from(builder.export(to(&collector)));
    agent.call_tools(1);
    assert_eq!(agent.shutdown().spooled, 1);
    assert!(folder.path().join("kept").is_dir());
}

/// The upstream exporter, which encodes for us, reads the process's variables itself.
#[test]
fn bad_variables_of_the_process_do_not_stop_the_encoder() {
    if is_agent() {
        let _telemetry = turnscope::init().unwrap();
        return call_tools(3);
    }
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let mut agent = agent_process(folder.path(), &collector.url());
    agent.envs([
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
    ]);
    assert!(agent.output().unwrap().status.success());
    assert_eq!(collector.spans().len(), 3);
}
