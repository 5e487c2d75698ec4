//! What a secret's name is: one notion for variables, flags, headers, JSON keys and attributes.

use super::words::{lowercase, vocabulary, words};

/// How much a name says about its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Secrecy {
    /// Such as `key`: the value is a secret if it looks generated.
    Possible,
    /// Such as `auth`: the value is a secret if it looks like no word or name.
    Likely,
    /// Such as `api_key`: any literal value is a secret.
    Credential,
    /// As a credential, but chosen by a person, so it may be plain words.
    Password,
}

/// Whether any value under `key` is a secret, even a number.
pub(crate) fn is_secret_name(key: &str) -> bool {
    secrecy(key) >= Some(Secrecy::Credential)
}

/// Judges a name by its last secret word, the word before that, and all words after it.
pub(super) fn secrecy(name: &str) -> Option<Secrecy> {
    let (mut verdict, mut before) = (None, "");
    let (mut is_question, mut is_label) = (false, false);
    for word in words(name) {
        if let Some(secrecy) = lowercase(word, |word| of_word(before, word)) {
            verdict = if is_question || counts(before) {
                None
            } else if word.eq_ignore_ascii_case("id") {
                Some(secrecy)
            } else {
                verdict.max(Some(secrecy))
            };
        } else if verdict.is_some() && describes(word) {
            verdict = None;
        } else if verdict.is_some() && !qualifies(word) && !word.as_bytes()[0].is_ascii_digit() {
            verdict = verdict.min(Some(Secrecy::Likely));
        }
        is_question |= before.is_empty() && asks(word);
        is_label |= before.is_empty() && labels(word)
            || before.eq_ignore_ascii_case("public") && word.eq_ignore_ascii_case("key");
        before = word;
    }
    verdict.map(|secrecy| {
        if is_label {
            secrecy.min(Secrecy::Possible)
        } else {
            secrecy
        }
    })
}

fn of_word(before: &str, word: &str) -> Option<Secrecy> {
    use Secrecy::{Credential, Likely, Password, Possible};
    let ends_with = |stems: &[&str]| stems.iter().any(|stem| word.ends_with(stem));
    let follows = |other: &str| before.eq_ignore_ascii_case(other);
    Some(match word {
        "token" | "key" | "keys" if is_not_for_access(before) => return None,
        "key" | "keys" if grants_access(before) => Credential,
        "tokens" if grants_access(before) && !follows("write") => Credential,
        "pass" | "pw" if has_accounts(before) => Password,
        "auth" if follows("basic") => Credential,
        "passe" if follows("de") => Password,
        "phrase" if follows("seed") || follows("recovery") || follows("pass") => Password,
        "code" if is_one_time(before) => Credential,
        "pin" if before.is_empty() || has_accounts(before) => Credential,
        "id" if follows("session") => Possible,
        "id" if follows("secret") => Likely,
        "secret" if follows("existing") || follows("pull") || follows("tls") => return None,
        "community" => Possible,
        "pwd"
        | "pswd"
        | "psw"
        | "passcode"
        | "mnemonic"
        | "requirepass"
        | "masterauth"
        | "rootpw"
        | "bindpw"
        | "storepass"
        | "keypass"
        | "sshpass"
        | "dbpass"
        | "senha"
        | "contraseña"
        | "contrasena"
        | "hasło"
        | "haslo"
        | "heslo"
        | "lösenord"
        | "passord"
        | "adgangskode"
        | "salasana"
        | "jelszó"
        | "şifre"
        | "sifre"
        | "parola"
        | "lozinka"
        | "sandi"
        | "mdp"
        | "motdepasse"
        | "пароль"
        | "κωδικός"
        | "khẩu"
        | "סיסמה"
        | "المرور"
        | "पासवर्ड" => Password,
        "token" | "credential" | "credentials" | "authorization" | "cookie" | "psk" | "otp"
        | "totp" | "cvv" | "cvc" | "jwt" | "secreto" | "segredo" | "geheimnis" | "jeton"
        | "токен" | "секрет" => Credential,
        "pass" | "pw" | "auth" | "bearer" | "cookies" | "creds" | "secrets" | "pat" | "pin"
        | "salt" | "pepper" | "clave" | "chave" | "clé" | "schlüssel" | "ключ" | "sessionid"
        | "jsessionid" | "phpsessid" => Likely,
        "key" | "keys" | "tokens" | "sig" | "signature" | "hmac" | "session" | "sid"
        | "license" | "code" | "appid" => Possible,
        _ if word.len() < 6 => return None,
        _ if ends_with(&PASSWORD_ENDINGS) => Password,
        _ if ends_with(&["secret", "token"]) => Credential,
        _ if ends_with(&["pwd", "pass"]) && word != "bypass" => Likely,
        _ if word.strip_suffix("key").is_some_and(grants_access) => Credential,
        _ if word.is_ascii() => return None,
        _ if PASSWORD_IN_SENTENCE.iter().any(|stem| word.contains(stem)) => Password,
        _ if KEY_IN_SENTENCE.iter().any(|stem| word.contains(stem)) => Credential,
        _ => return None,
    })
}

/// These also end compounds, such as `PGPASSWORD` and `Datenbankpasswort`.
const PASSWORD_ENDINGS: [&str; 7] = [
    "password",
    "passwords",
    "passwd",
    "passphrase",
    "passwort",
    "kennwort",
    "wachtwoord",
];
/// In scripts that have no spaces, or that join particles to a word.
const PASSWORD_IN_SENTENCE: [&str; 6] = ["密码", "密碼", "口令", "パスワード", "비밀번호", "암호"];
const KEY_IN_SENTENCE: [&str; 6] = ["密钥", "秘钥", "金鑰", "令牌", "トークン", "토큰"];

vocabulary! {
    /// Before `key`, makes it a credential.
    grants_access: "api" "access" "secret" "private" "priv" "account" "auth" "app" "application"
    "client" "master" "signing" "encryption" "decryption" "license" "licence" "subscription"
    "admin" "service" "shared" "preshared" "consumer" "deploy" "write" "ingest" "hmac" "aes" "jwt"
    "webhook" "unseal" "recovery" "functions" "openai" "anthropic" "stripe" "refresh"
}

vocabulary! {
    /// Before `key` or `token`, makes it a matter of parsers, models, tables or paging.
    is_not_for_access: "unexpected" "expected" "unknown" "unrecognized" "illegal" "next" "last"
    "current" "prev" "eos" "bos" "pad" "unk" "sep" "cls" "mask" "stop" "start" "end" "special"
    "page" "continuation" "cancellation" "cancel" "progress" "design" "primary" "foreign" "sort"
    "partition" "cache" "public" "pub" "idempotency" "object" "row" "host" "duplicate" "near"
}

vocabulary! {
    /// Before `pass`, makes it a password and not a compiler's or a test's.
    has_accounts: "db" "database" "user" "admin" "root" "smtp" "mail" "email" "ftp" "ssh" "mysql"
    "pg" "postgres" "redis" "mongo" "ldap" "auth" "default" "login" "key" "store" "become" "bind" "card"
    "my" "your" "the" "sim"
}

vocabulary! {
    is_one_time: "auth" "authorization" "verification" "recovery" "backup" "access" "security" "mfa"
}

vocabulary! {
    /// First in a name, makes it a switch.
    asks: "is" "has" "use" "no" "allow" "enable" "disable" "show" "hide" "skip" "ask" "needs"
}

vocabulary! {
    /// First in a name, makes it that of a name or a caption: `HEADER_API_KEY = "X-Api-Key"`.
    labels: "header" "field" "label" "column" "pref" "attr" "err" "error" "msg" "forgot" "hint"
}

vocabulary! {
    /// Before a secret word, makes the name a measure.
    counts: "max" "min" "num" "per" "first" "total"
}

vocabulary! {
    /// After a secret word, makes the name a fact about the secret.
    pub(super) describes: "name" "names" "id" "ids" "type" "kind" "file" "path" "dir" "url" "uri"
    "endpoint" "host" "port" "ref" "arn" "env" "var" "count" "counts" "len" "length" "size" "bytes"
    "limit" "limits" "budget" "usage" "used" "cost" "rate" "max" "min" "ttl" "timeout" "lifetime"
    "expiry" "expires" "expiration" "expired" "age" "at" "time" "date" "days" "seconds" "ms"
    "policy" "required" "enabled" "mode" "method" "format" "algorithm" "alg" "version" "scope"
    "scopes" "provider" "source" "helper" "manager" "store" "field" "label" "placeholder" "prompt"
    "hint" "error" "message" "status" "stdin" "prefix" "pattern" "regex" "index" "user" "username"
    "description" "title" "fingerprint" "issuer" "audience" "encoder" "strength" "reset" "rounds"
    "rs" "py" "js" "ts" "tsx" "go" "java" "rb" "c" "h" "cpp" "md" "txt" "yaml" "yml" "toml" "html"
}

vocabulary! {
    /// After a secret word, says which one it is or how it is written.
    qualifies: "prod" "production" "staging" "stage" "dev" "test" "live" "ci" "local" "old" "new"
    "primary" "secondary" "backup" "admin" "root" "db" "value" "string" "str" "text" "plain" "raw"
    "data" "base" "b" "hex" "pem" "json" "hash" "confirm" "confirmation" "v"
}
