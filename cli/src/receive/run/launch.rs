//! The command, with what turns its telemetry on and points it at the receiver.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::server::{Address, PROXY_PATH, TOKEN_HEADER};
use crate::process::RECEIVER_VARIABLE;

const SWITCHES: [(&str, &str); 9] = [
    ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"),
    ("OTEL_TRACES_EXPORTER", "otlp"),
    ("OTEL_LOGS_EXPORTER", "otlp"),
    // The user's sampler applies to what we send on. Rows need every span.
    ("OTEL_TRACES_SAMPLER", "always_on"),
    ("CLAUDE_CODE_ENABLE_TELEMETRY", "1"),
    ("CLAUDE_CODE_ENHANCED_TELEMETRY_BETA", "1"),
    ("GEMINI_TELEMETRY_ENABLED", "true"),
    ("GEMINI_TELEMETRY_TARGET", "local"),
    ("GEMINI_TELEMETRY_OTLP_PROTOCOL", "http"),
];

const LOG_DELAY: &str = "OTEL_BLRP_SCHEDULE_DELAY";

/// Set unless the user has.
const DEFAULTS: [(&str, &str); 7] = [
    // Short batches, so that `watch` is current and a kill loses little.
    ("OTEL_BSP_SCHEDULE_DELAY", "200"),
    (LOG_DELAY, "200"),
    ("OTEL_TRACES_EXPORT_INTERVAL", "200"),
    ("OTEL_LOGS_EXPORT_INTERVAL", "200"),
    // An SDK drops spans in silence past its queue of 2,048, and attributes past 128. A long
    // conversation has more attributes than that, and the token counts can be among those lost.
    ("OTEL_BSP_MAX_QUEUE_SIZE", "65536"),
    ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "16384"),
    ("OTEL_METRICS_EXPORTER", "none"),
];

/// Makes Claude Code log its tool arguments, which become sizes and hashes.
const TOOL_DETAILS: &str = "OTEL_LOG_TOOL_DETAILS";

/// Programs that start the one which a user would call the agent.
const LAUNCHERS: [&str; 18] = [
    "bash",
    "bun",
    "bunx",
    "deno",
    "env",
    "nice",
    "node",
    "npx",
    "opentelemetry-instrument",
    "pipx",
    "poetry",
    "python",
    "run",
    "sh",
    "timeout",
    "tsx",
    "uv",
    "uvx",
];

const SCRIPTS: [&str; 6] = [".py", ".js", ".mjs", ".cjs", ".ts", ".sh"];
pub(super) const AGENTS: [&str; 5] = ["claude", "claude-code", "codex", "gemini", "gemini-cli"];

/// The position of the agent's program or script among `words`, and its name. That name is exported,
/// so a word that may be an option's value or a prompt is never taken for it.
pub(super) fn find_agent(words: &[OsString]) -> (usize, String) {
    let is_launcher =
        |name: &str| LAUNCHERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit()));
    let (mut agent, mut has_options) = (0, false);
    for (position, word) in words.iter().enumerate().skip(1) {
        let (text, name) = (word.to_string_lossy(), name_of(word));
        if !is_launcher(&name_of(&words[agent])) || ["-", "-c", "-lc", "-e"].contains(&&*text) {
            break;
        } else if words[position - 1] == "-m" {
            return (position, text.into());
        }
        let is_setting =
            text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || text.contains('=');
        let is_script = SCRIPTS.iter().any(|end| text.ends_with(end)) && !name.contains(' ');
        let is_known = is_script || is_launcher(&name) || AGENTS.contains(&&*name);
        has_options |= text.starts_with('-');
        if !is_setting && (is_known || !has_options) {
            (agent, has_options) = (position, false);
        }
    }
    (agent, name_of(&words[agent]))
}

/// A program's file name, without its extension or a package's `@version`.
fn name_of(word: &OsStr) -> String {
    let name = Path::new(word)
        .file_name()
        .unwrap_or(word)
        .to_string_lossy();
    let bare = name.split(['.', '@']).find(|part| !part.is_empty());
    bare.unwrap_or(&name).to_owned()
}

pub(super) fn command(words: &[OsString], address: &Address) -> Command {
    let (agent, name) = find_agent(words);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..=agent]);
    // Codex reads its exporter only from its configuration.
    if name == "codex" {
        let url = format!("{}/v1/logs", address.origin);
        let exporter =
            format!("otel.exporter={{otlp-http={{endpoint='{url}',protocol='binary'}}}}");
        let header = format!("{TOKEN_HEADER}={}", address.token);
        command.args(["-c", &exporter]);
        command.env("OTEL_EXPORTER_OTLP_LOGS_HEADERS", header);
    }
    command.args(&words[agent + 1..]);

    let url = address.url();
    command.envs(SWITCHES).envs([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &url),
        ("GEMINI_TELEMETRY_OTLP_ENDPOINT", &url),
        (RECEIVER_VARIABLE, &format!("{url}{PROXY_PATH}")),
    ]);
    let is_unset = |name: &str| env::var_os(name).is_none_or(|value| value.is_empty());
    command.envs(DEFAULTS.into_iter().filter(|(name, _)| is_unset(name)));
    // Codex does not flush its log when it exits with an error.
    if name == "codex" && is_unset(LOG_DELAY) {
        command.env(LOG_DELAY, "2");
    }
    if is_unset(TOOL_DETAILS) && !claude_has_own_endpoint() {
        command.env(TOOL_DETAILS, "1");
    }
    // These are about the way to the user's backend, which is now ours to go.
    command
        .env_remove("OTEL_TRACES_SAMPLER_ARG")
        .env_remove("OTEL_SDK_DISABLED");
    for signal in ["TRACES", "LOGS"] {
        command.env_remove(format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT"));
        command.env_remove(format!("OTEL_EXPORTER_OTLP_{signal}_PROTOCOL"));
    }
    keep_metrics_on_their_way(&mut command);
    bypass_http_proxy(&mut command);
    command
}

/// Metrics that went to the user's endpoint still do.
fn keep_metrics_on_their_way(command: &mut Command) {
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let setting = |name: &str| variable(&format!("OTEL_EXPORTER_OTLP_{name}"));
    let protocol = setting("METRICS_PROTOCOL").or_else(|| setting("PROTOCOL"));
    let from_base = |base: String| match protocol.as_deref() {
        Some("grpc") => base,
        _ => format!("{}/v1/metrics", base.trim_end_matches('/')),
    };
    let Some(url) = setting("METRICS_ENDPOINT").or_else(|| setting("ENDPOINT").map(from_base))
    else {
        return;
    };
    command.env("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", url);
    command.envs(protocol.map(|protocol| ("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", protocol)));
    if variable("OTEL_METRICS_EXPORTER").is_none() {
        command.env_remove("OTEL_METRICS_EXPORTER");
    }
}

/// Many exporters would hand even a loopback request, with its content, to `HTTP_PROXY`.
fn bypass_http_proxy(command: &mut Command) {
    let first = |names: &[&str]| {
        names
            .iter()
            .find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
    };
    if first(&[
        "http_proxy",
        "HTTP_PROXY",
        "all_proxy",
        "ALL_PROXY",
        "https_proxy",
        "HTTPS_PROXY",
    ])
    .is_none()
    {
        return;
    }
    for names in [["no_proxy", "NO_PROXY"], ["NO_PROXY", "no_proxy"]] {
        let hosts = match first(&names) {
            Some(hosts) if hosts == "*" => hosts,
            Some(hosts) => format!("{hosts},127.0.0.1"),
            None => "127.0.0.1".into(),
        };
        command.env(names[0], hosts);
    }
}

/// Claude Code's settings outrank its environment, so what we turn on could go to another collector.
fn claude_has_own_endpoint() -> bool {
    const MANAGED: [&str; 3] = [
        "/etc/claude-code",
        "/Library/Application Support/ClaudeCode",
        r"C:\Program Files\ClaudeCode",
    ];
    let of_user = env::var_os("CLAUDE_CONFIG_DIR").map(PathBuf::from);
    let of_user = of_user.or_else(|| Some(env::home_dir()?.join(".claude")));
    let project = env::current_dir().unwrap_or_default();
    let folders = project.ancestors().map(|folder| folder.join(".claude"));
    let files = (folders.chain(of_user))
        .flat_map(|folder| ["settings.json", "settings.local.json"].map(|name| folder.join(name)));
    let managed = MANAGED.map(|folder| Path::new(folder).join("managed-settings.json"));
    let names_endpoint =
        |text: String| text.contains("OTEL_EXPORTER_OTLP") && text.contains("ENDPOINT");
    (files.chain(managed)).any(|file| std::fs::read_to_string(file).is_ok_and(names_endpoint))
}
