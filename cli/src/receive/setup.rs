//! The settings that `run` and `import` share.

use std::collections::HashMap;
use std::path::Path;

/// The library's settings, with the file from `--events-file`.
pub(super) fn builder(events_file: Option<&Path>) -> turnscope::Builder {
    let mut variables: HashMap<_, _> = std::env::vars_os().collect();
    // `RUST_LOG` is meant for the command.
    variables.insert("RUST_LOG".into(), "off".into());
    variables.extend(events_file.map(|path| ("EVENTS_FILE".into(), path.into())));
    // An interactive agent may well wait for its user for days.
    turnscope::builder().env(variables).stall_after(None)
}
