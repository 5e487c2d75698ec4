//! What stands around an `@`: the password of a login, or an e-mail address.

use super::random::{is_hex, is_random};
use crate::redact::literal::{is_prose, is_secret, looks_like_password};
use crate::redact::secret_name::Secrecy;
use crate::redact::words::{head, leading, range_in, runs, tail, trailing, vocabulary};

/// The longest that a mailbox's name can be.
const MAX_LOCAL_BYTES: usize = 64;
const MAX_HOST_BYTES: usize = 255;

pub(super) fn find<'a>(text: &'a str, hide: &mut impl FnMut(&'a str)) {
    let mut done = 0;
    for at in memchr::memchr2_iter(b'@', b'%', text.as_bytes()) {
        let sign = if text[at..].starts_with("%40") { 3 } else { 1 };
        if at < done || sign == 1 && text.as_bytes()[at] == b'%' {
            continue;
        }

        let login = Some(at).filter(|_| sign == 1);
        if let Some(password) = login.and_then(|at| password(text, done, at)) {
            done = range_in(text, password).end + 1;
            if is_secret(head(password, MAX_HOST_BYTES), Secrecy::Password) {
                hide(password);
            }
        } else if let Some(address) = email(text, at, at + sign) {
            done = range_in(text, address).end;
            hide(address);
        }
    }
}

fn in_host(c: char) -> bool {
    c == '.' || c == '-' || is_alphabet(c)
}

/// A letter or digit of a script that puts spaces between words.
fn is_alphabet(c: char) -> bool {
    c.is_alphanumeric() && (c < '\u{0E00}' || ('\u{1E00}'..'\u{2000}').contains(&c))
}

/// The password in `scheme://user:password@host` or `user:password@tcp(host)`, given its first `@`.
fn password(text: &str, from: usize, at: usize) -> Option<&str> {
    let before = trailing(&text[from..at], |c| !c.is_whitespace() && c != '@');
    let url = before
        .rsplit_once("://")
        .or(before.split_once("//"))
        .map(|(_, login)| login);

    let login = url.unwrap_or_else(|| trailing(before, |c| !"\"'`=(".contains(c)));
    let in_authority = |c: char| !c.is_whitespace() && !"/\"',\\<>".contains(c);
    let after = leading(head(&text[at..], MAX_LOCAL_BYTES), in_authority);
    let mut end = at + after.rfind('@').unwrap_or(0);
    if url.is_some() {
        end += rest_of_password(head(&text[end..], MAX_LOCAL_BYTES));
    }
    let login = &text[range_in(text, login).start..end];
    let host = head(&text[end + 1..], MAX_HOST_BYTES);
    let Some((user, password)) = login.split_once(':') else {
        let is_token = url.is_some() && login.len() >= 16 && (is_hex(login) || is_random(login));
        let oracle = login.split_once('/').map(|(_, password)| password);
        let oracle =
            oracle.filter(|it| url.is_none() && !it.contains('/') && looks_like_password(it));
        return if is_token { Some(login) } else { oracle };
    };
    let port = leading(password, |c| c.is_ascii_digit());
    let is_port =
        !port.is_empty() && password[port.len()..].starts_with(['/', '"', '\'', ',', '\\']);
    if is_port || user.contains(['/', '"', '\'', '[']) {
        return None;
    }
    let name = leading(host, in_host);
    let is_server = matches!(
        host.as_bytes()[name.len()..],
        [b'(' | b'/', ..] | [b':', b'0'..=b'9', ..]
    );
    let is_login = url.is_some()
        || !name.starts_with("sha")
            && !is_label(user)
            && (is_server || looks_like_password(password));
    is_login.then_some(password)
}

/// How far a password goes on past the `@` that `text` starts with, as `p@ss/w0rd@db` does. It
/// does if no host follows that `@`, and another one comes before the URL's query.
fn rest_of_password(text: &str) -> usize {
    let rest = leading(text, |c| !c.is_whitespace() && !"?\"',\\<>".contains(c));
    let host = leading(rest, |c| c != '/');
    let is_host = host.contains(['.', ':']) || host == "@localhost";
    let last = rest.rfind('@').filter(|&at| !rest[..at].ends_with('/'));
    last.filter(|_| !is_host).unwrap_or(0)
}

fn email(text: &str, sign: usize, after_sign: usize) -> Option<&str> {
    let host = leading(head(&text[after_sign..], MAX_HOST_BYTES), in_host);
    let host = host.trim_end_matches(['.', '-']);
    let (domain, top) = host.rsplit_once('.')?;
    let is_version =
        domain.contains('.') && domain.trim_start_matches('v').starts_with(char::is_numeric);
    if top.len() < 2 || !top.chars().all(char::is_alphabetic) || is_extension(top) || is_version {
        return None;
    }
    let near = tail(&text[..sign], MAX_LOCAL_BYTES);
    let in_local =
        |b: u8| b.is_ascii_alphanumeric() || matches!(b, b'.' | b'_' | b'+' | b'-' | 0x80..);
    let run = &near[runs(near, in_local)
        .last()
        .filter(|run| run.end == near.len())?];
    let local = match trailing(run, |c| c.is_ascii() || is_alphabet(c)) {
        "" => trailing(run, char::is_alphanumeric),
        local => local,
    };
    let (start, end) = (range_in(text, local).start, after_sign + host.len());
    // `git@host:repository` and `ssh user@host` name an account on a machine.
    let is_remote = matches!(text.as_bytes()[end..], [b':', b'/' | b'~', ..])
        || local == "git"
        || text[..start].ends_with("://")
        || tail(&text[..start], MAX_LOCAL_BYTES)
            .rsplit(' ')
            .take(6)
            .take_while(|word| word.is_empty() || !is_prose(word))
            .any(opens_shell);
    (!local.is_empty() && !is_remote).then(|| &text[start..end])
}

vocabulary! {
    is_extension: "png" "jpg" "jpeg" "gif" "svg" "webp" "avif" "ico" "pdf" "js" "ts" "css" "json"
    "tgz" "gz" "txt" "service" "socket" "timer" "target" "patch" "yaml" "yml" "lock"
}

vocabulary! {
    opens_shell: "ssh" "scp" "sftp" "rsync" "mosh" "ssh-copy-id"
}

vocabulary! {
    /// Before a colon, introduces an address or a package, and is no user.
    is_label: "mailto" "email" "mail" "to" "from" "cc" "sip" "npm" "jsr" "pkg" "serviceaccount"
}
