//! Events files that grow, and a real writer that stays alive.

use std::io::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use tempfile::TempDir;

use super::events::{Events, Folder};
use super::proxy::{Proxy, eventually, tool_call};

/// Appends the rows that `events` has gained, as if their spans had started just now.
pub(crate) fn append(folder: &Folder, name: &str, events: &mut Events) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let mut lines = String::new();
    for (position, mut row) in events.rows.drain(..).enumerate() {
        row["start_us"] = (now.as_micros() as u64 + position as u64).into();
        lines += &format!("{row}\n");
    }
    append_text(folder, name, &lines);
}

pub(crate) fn append_text(folder: &Folder, name: &str, text: &str) {
    let mut options = std::fs::File::options();
    let file = options.append(true).create(true).open(folder.path(name));
    file.unwrap().write_all(text.as_bytes()).unwrap();
}

/// A proxy that writes the run `id` to the folder's events.jsonl. Its server never answers, so its
/// one call, to `Bash`, stays open.
#[cfg(unix)]
pub(crate) fn stuck_proxy(folder: &Folder, id: &str) -> Proxy {
    let file = folder.path("events.jsonl");
    let args = ["--run-id", id, "--", "sh", "-c", "cat >/dev/null"];
    let env = [("EVENTS_FILE", file.to_str().unwrap())];
    let mut proxy = Proxy::start_in(TempDir::new().unwrap(), &args, &env);
    writeln!(
        proxy.process.stdin.as_mut().unwrap(),
        "{}",
        tool_call(1, "Bash")
    )
    .unwrap();
    eventually(|| {
        let rows = std::fs::read_to_string(&file).ok()?;
        let is_the_call = |row: &str| row.contains(id) && row.contains(r#""tool":"Bash""#);
        rows.lines().any(is_the_call).then_some(())
    });
    proxy
}
