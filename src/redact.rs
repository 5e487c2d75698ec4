//! Clears free text of secrets and e-mail addresses, and cuts it to length.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use regex::bytes::Regex;

const MARKER: &str = "[redacted]";
const MAX_NAME_BYTES: usize = 512;
/// How far past the cut a secret that begins before it is followed.
const LOOKAHEAD: usize = 64 * 1024;

/// Words that mark the value after them, or an attribute's value, as secret.
const SECRET_NAME: &str = r"(?:pass(?:word|wd|phrase)|(?-i:_PWD|Pwd)|secret|token|credentials?|(?:api|access|private|secret|account)[ _.-]?key(?:_base)?|authorization|cookie|(?-i:_KEY|_PASS))";

/// Secrets that their shape gives away.
static SHAPED: LazyLock<Regex> = LazyLock::new(|| {
    // JSON, `Debug` and URLs spell the space before a key with letters or digits.
    let start = r"(?:\b|\\[nrt]|%[0-9A-Fa-f]{2})";
    let keys = [
        r"(?:[spr]k[-_]|gsk_|xai-|hf_|npm_|pypi-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|whsec_|AIza|ya29\.)[\w-]{16,}",
        r"(?:AKIA|ASIA)[A-Z0-9]{16}",
        r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
        r"(?i:bearer)\s+[\w.~+/=-]{12,}",
    ];
    let patterns = [
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|$)",
        &format!("{start}(?:{})", keys.join("|")),
        r#"//[^\s/:@]*:[^\s/"]*@"#,
        // A password may hold a slash, but digits up to one are a port.
        r#"//[\w.%-]*:\d*[^\s/\d"',\\<>][^\s@"',\\<>]{0,128}@"#,
        r"(?:hooks\.slack\.com|discord\.com/api/webhooks)/[\w/-]+",
        r"[\w.%+\x80-\xFF-]+@[\w\x80-\xFF-]+(?:\.[\w\x80-\xFF-]+)*\.[A-Za-z]{2,}",
    ];
    built_in(&patterns.join("|"))
});

/// Secrets that the name before them gives away. Searched apart from the shaped ones, which may
/// begin inside such a value and reach past its end.
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    // Up to the value, through wrappers such as `Some(` and `[`.
    let is = r#"\\?["']?[ \t]*(?:=>|[:=])[ \t]*(?:(?:\w*\(|\[)\s*)*"#;
    let quoted = r#"\\"[^\n]*?(?:\\"|$)|"(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?"#;
    let value = format!(r"(?:{quoted})(?:(?:, *(?:{quoted}))+\])?");
    let scheme = r"(?:(?:basic|bearer|token)\s+)?";
    let patterns = [
        format!(r"authorization{is}(?:{value}|(?:[\w-]+[ \t]+)?[^\s,]+(?:, *[\w-]+=[^\s,]+)*)"),
        format!(r"cookie{is}(?:{value}|{scheme}[^\s;,]+(?:; *[^\s;=]+=[^\s;]*)*)"),
        format!(r"{SECRET_NAME}{is}(?:{value}|{scheme}[^\s,]+)"),
        format!(r"--{SECRET_NAME}[ \t]+(?:{value}|{scheme}[^\s,]+)"),
        r"[?&](?:key|sig|(?:x-amz-)?signature)=[^\s&]+".to_owned(),
        r"\B(?:-u|--user)[ =]['\x22]?[a-z][^\s:]*:[^\s/]\S*".to_owned(),
    ];
    built_in(&format!("(?i){}", patterns.join("|")))
});

static SECRET_KEY: LazyLock<Regex> = LazyLock::new(|| built_in(&format!("(?i){SECRET_NAME}$")));

fn built_in(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).expect("the built-in patterns are valid")
}

#[derive(Debug)]
pub(crate) struct Redactor {
    own_patterns: Vec<Regex>,
    max_bytes: usize,
    redactions: AtomicU64,
}

impl Redactor {
    pub(crate) fn new(own_patterns: Vec<Regex>, max_bytes: usize) -> Self {
        Self {
            own_patterns,
            max_bytes,
            redactions: AtomicU64::new(0),
        }
    }

    pub(crate) fn redactions(&self) -> u64 {
        self.redactions.load(Relaxed)
    }

    /// How much of a text `clean` looks at.
    pub(crate) fn window(&self) -> usize {
        self.max_bytes.saturating_add(LOOKAHEAD)
    }

    /// Borrows when there was nothing to change.
    pub(crate) fn clean<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.clean_to(text, self.max_bytes)
    }

    /// Like `clean`, but hides the whole value of a key such as `api_key`.
    pub(crate) fn clean_field<'a>(&self, key: &str, text: &'a str) -> Cow<'a, str> {
        if text != MARKER && SECRET_KEY.is_match(key.as_bytes()) {
            self.redactions.fetch_add(1, Relaxed);
            return Cow::Owned(MARKER.to_owned());
        }
        self.clean(text)
    }

    /// Keeps what is harmless in the first `max_bytes` of `text`.
    pub(crate) fn clean_to<'a>(&self, text: &'a str, max_bytes: usize) -> Cow<'a, str> {
        let cut = boundary_below(text, max_bytes);
        let secrets = self.secrets_before(text, cut);
        if secrets.is_empty() && cut == text.len() {
            return Cow::Borrowed(text);
        }
        let (mut clean, mut kept_to) = (String::new(), 0);
        for secret in secrets {
            // Overlapping matches share one marker, so that no fragment of either remains.
            if secret.start >= kept_to {
                clean.push_str(&text[kept_to..secret.start]);
                clean.push_str(MARKER);
                self.redactions.fetch_add(1, Relaxed);
            }
            kept_to = kept_to.max(secret.end);
        }
        clean.push_str(&text[kept_to.min(cut)..cut]);
        if kept_to.max(cut) < text.len() || clean.len() > max_bytes {
            clean.truncate(boundary_below(
                &clean,
                max_bytes.saturating_sub('…'.len_utf8()),
            ));
            clean.push('…');
        }
        Cow::Owned(clean)
    }

    fn secrets_before(&self, text: &str, cut: usize) -> Vec<Range<usize>> {
        let window = &text.as_bytes()[..text.len().min(cut.saturating_add(LOOKAHEAD))];
        let mut secrets: Vec<_> = [&*SHAPED, &*NAMED]
            .into_iter()
            .chain(&self.own_patterns)
            .flat_map(|pattern| {
                pattern
                    .find_iter(window)
                    .take_while(|found| found.start() < cut)
            })
            .filter(|found| !found.is_empty())
            .map(|found| boundary_below(text, found.start())..boundary_above(text, found.end()))
            .collect();
        secrets.sort_by_key(|secret| secret.start);
        secrets
    }
}

/// A name or an id, which is not redacted, cut to a length that no real one reaches.
pub(crate) fn name(text: &str) -> String {
    text[..boundary_below(text, MAX_NAME_BYTES)].to_owned()
}

/// The last character boundary at or below `index`.
pub(crate) fn boundary_below(text: &str, index: usize) -> usize {
    (0..=index.min(text.len()))
        .rfind(|&i| text.is_char_boundary(i))
        .unwrap_or(0)
}

fn boundary_above(text: &str, index: usize) -> usize {
    (index..text.len())
        .find(|&i| text.is_char_boundary(i))
        .unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clean(text: &str) -> String {
        Redactor::new(Vec::new(), 4096).clean(text).into_owned()
    }

    #[test]
    fn common_secrets_and_addresses_are_replaced() {
        let tail = "Zq7".repeat(8);
        let pem = format!("-----BEGIN RSA PRIVATE KEY-----\n{tail}\n-----END RSA PRIVATE KEY-----");
        for secret in [
            format!("sk-proj-{tail}"),
            format!("ghp_{tail}"),
            format!("xoxb-{tail}"),
            format!("AKIA{}", "ZQ7A".repeat(4)),
            format!("eyJ{tail}.{tail}.{tail}"),
            format!("Authorization: Basic {tail}"),
            format!("Bearer {tail}"),
            format!("DB_PASSWORD={tail}"),
            format!("--token {tail}"),
            format!(r#"{{"api_key": "two {tail}"}}"#),
            format!(r#"{{\"password\":\"two {tail}\"}}"#),
            format!("postgres://app:p@{tail}@db/main"),
            format!("zoë.{tail}@example.org"),
            pem.clone(),
            format!("PRIVATE_KEY={pem}"),
            format!("private_key: \"{pem}\""),
            format!("authorization: Some(\"Bearer {tail}\")"),
            format!(r#""Authorization":["ApiKey {tail}"]"#),
            format!("Authorization: ApiKey {tail}"),
            format!("Cookie: a=1; session={tail}"),
            format!("password: Some(\n    \"two {tail}\",\n)"),
            format!("'password' => 'two {tail}'"),
            format!("PASSWORD=a&{tail}"),
            format!(r"line\nsk-proj-{tail}"),
            format!("q=use%20ghp_{tail}"),
            format!("postgres://app:p/{tail}@db:5432"),
            format!("API key: {tail}"),
            format!("DB_PASS={tail} Pwd={tail} AZURE_OPENAI_KEY={tail} SECRET_KEY_BASE={tail}"),
            format!("https://example.org/?key={tail}&sig={tail}"),
            format!("curl -u me:{tail}"),
            "Cookie: Bearer Zq7".to_owned(),
            "Authorization: Basic\tZq7".to_owned(),
            format!(r#"Authorization: Digest username="me", response="{tail}""#),
            format!(r#""credentials":["a", "{tail}"]"#),
            format!("https://hooks.slack.com/services/T0/B0/{tail}"),
        ] {
            let cleaned = clean(&format!("before {secret} after"));
            assert!(!cleaned.to_lowercase().contains("zq7"), "{cleaned}");
            assert!(
                cleaned.starts_with("before ") && cleaned.ends_with(" after"),
                "{cleaned}"
            );
        }
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        for text in [
            "review src/task-list-of-all-the-open-things.rs",
            "max_tokens=512, input_tokens: 30",
            "npm i left-pad@1.3.0 from https://example.org:8080/a",
            "http://localhost:4873/@scope/package, sort_key=name, git push -u origin main",
            "date -u +%H:%M:%S; docker run -u 1000:1000; PWD=/home/me",
            r#"{"url":"http://localhost:8080","package":"left-pad@1.3.0"}"#,
            "http://[::1]:4873/@scope/package",
            "日本語のテキスト",
        ] {
            assert_eq!(clean(text), text);
        }
    }

    #[test]
    fn overlapping_patterns_leave_no_fragment() {
        let redactor = Redactor::new(vec![Regex::new(r"two@db\S+").unwrap()], 4096);
        assert_eq!(
            redactor.clean("at pg://app:hunter-two@db/x9 now"),
            "at pg:[redacted] now"
        );
        assert_eq!(redactor.redactions(), 1);
    }

    #[test]
    fn the_cut_never_exposes_part_of_a_secret() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let filler: String = (0..rng.usize(..40))
                .map(|_| rng.choice(['a', ' ', 'é', '語']).unwrap())
                .collect();
            let limit = rng.usize(3..120);
            let text = format!("{filler} sk-{} {filler}", "Q".repeat(30));
            let cleaned = Redactor::new(Vec::new(), limit).clean(&text).into_owned();
            assert!(
                cleaned.len() <= limit && !cleaned.contains('Q'),
                "{limit}: {cleaned}"
            );
        }
    }
}
