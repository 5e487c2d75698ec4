//! Expands `~` and variables in a path. No shell stands between an MCP client's configuration, a
//! unit file or a container's environment and this process.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// `${NAME}`, `${env:NAME}`, `$NAME` or `%NAME%`.
static VARIABLE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"\$\{(?:env:)?([^}]*)\}|\$([A-Za-z_][A-Za-z0-9_]*)|%([A-Za-z_][A-Za-z0-9_]*)%").ok()
});

/// The error never repeats the path, because people put a key itself where its path belongs.
pub(super) fn expand(
    path: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<String, &'static str> {
    let unquote = |quote| path.strip_prefix(quote)?.strip_suffix(quote);
    let path = ['"', '\''].into_iter().find_map(unquote).unwrap_or(path);
    let path = match path.split(['/', '\\']).next().unwrap_or_default() {
        "~" => path.replacen('~', "${HOME}", 1),
        first if first.starts_with('~') && first != path => {
            return Err("another user's `~` is not expanded, so write the path in full");
        }
        _ => path.to_owned(),
    };
    let Some(pattern) = path
        .contains(['$', '%'])
        .then(|| VARIABLE.as_ref())
        .flatten()
    else {
        return Ok(path);
    };
    let home = || Some(std::env::home_dir()?.to_str()?.to_owned());
    let mut has_unset_variable = false;
    let expanded = pattern.replace_all(&path, |found: &Captures<'_>| {
        let (whole, [name]) = found.extract();
        let value = match name {
            "HOME" | "userHome" => variable("HOME").or_else(home),
            _ => variable(name),
        };
        value.unwrap_or_else(|| {
            // Inside a name, a bare `$` or `%` may be meant as it stands.
            let before = &path[..found.get(0).map_or(0, |found| found.start())];
            has_unset_variable |=
                whole.starts_with("${") || before.is_empty() || before.ends_with(['/', '\\']);
            whole.to_owned()
        })
    });
    match has_unset_variable {
        true => Err("the path names a variable that is not set"),
        false => Ok(expanded.into_owned()),
    }
}
