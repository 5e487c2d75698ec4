//! Secrets that have no name, and that a command knows by their position.

use super::literal::{is_secret, looks_like_password};
use super::secret_name::Secrecy;
use super::value::quoted;
use super::words::{head, is_identifier, range_in, trailing};

/// How many words after a program's name can be its arguments.
const MAX_ARGUMENTS: u8 = 24;
const MAX_ARGUMENT_BYTES: usize = 256;

/// How a program takes a password.
#[derive(Clone, Copy)]
enum Takes {
    /// In the same word as this flag only.
    Joined(&'static str),
    /// After this flag.
    After(&'static str),
    /// As a later argument, which is known by its looks.
    Positional,
}

fn takes(program: &str) -> Option<Takes> {
    Some(match program {
        "mysql" | "mysqldump" | "mysqladmin" | "mariadb" | "mariadb-dump" | "7z" | "unrar" => {
            Takes::Joined("-p")
        }
        "sshpass" | "login" | "mongo" | "mongosh" | "mongodump" | "mongorestore" | "cqlsh"
        | "cypher-shell" => Takes::After("-p"),
        "sqlcmd" | "bcp" | "zip" | "unzip" | "mosquitto_pub" | "mosquitto_sub" | "ipmitool" => {
            Takes::After("-P")
        }
        "redis-cli" | "valkey-cli" => Takes::After("-a"),
        "ldapsearch" | "ldapadd" | "ldapmodify" | "add-generic-password" => Takes::After("-w"),
        "ssh-keygen" => Takes::After("-N"),
        "openssl" => Takes::After("-k"),
        "snmp-server" => Takes::After("community"),
        "snmpwalk" | "snmpget" => Takes::After("-c"),
        "ConvertTo-SecureString"
        | "IDENTIFIED"
        | "identified"
        | "htpasswd"
        | "add_user"
        | "change_password"
        | "wpa_passphrase" => Takes::Positional,
        _ => return None,
    })
}

/// Reads a command word by word, from a line or from an array.
#[derive(Default)]
pub(super) struct Command {
    program: Option<(Takes, u8)>,
    next: Option<Next>,
}

#[derive(Clone, Copy)]
enum Next {
    Password,
    /// `user:password`
    Login,
}

impl Command {
    /// The part of `word` that is a secret.
    pub(super) fn read<'a>(&mut self, word: &'a str) -> Option<&'a str> {
        let secret = match (self.next.take(), self.program) {
            (Some(Next::Password), _) if !word.starts_with('-') => Some(word),
            (Some(Next::Login), _) if word.contains([':', '%']) => password_of_login(word),
            _ if matches!(word, "-u" | "-U" | "--user" | "--proxy-user" | "--auth") => {
                self.next = Some(Next::Login);
                None
            }
            _ if matches!(word, "rocommunity" | "rwcommunity" | "key-string") => {
                self.next = Some(Next::Password);
                None
            }
            _ if word.starts_with("--user=") || word.starts_with("-u") => password_of_login(word),
            (_, Some((Takes::After(flag), _))) if word == flag => {
                // Later flags belong to the command that this one runs.
                (self.next, self.program) = (Some(Next::Password), None);
                None
            }
            (_, Some((Takes::After(flag) | Takes::Joined(flag), _))) => word.strip_prefix(flag),
            (_, Some((Takes::Positional, _))) if matches!(word, "BY" | "by") => {
                (self.next, self.program) = (Some(Next::Password), None);
                None
            }
            (_, Some((Takes::Positional, _))) => Some(word).filter(|w| looks_like_password(w)),
            _ => None,
        };
        let program = trailing(word, |c| is_identifier(c) || c == '-');
        self.program = match (takes(program), self.program) {
            (Some(takes), _) => Some((takes, MAX_ARGUMENTS)),
            _ if matches!(word, "|" | "&&" | "||" | ";") => None,
            (_, Some((takes, left))) => left.checked_sub(1).map(|left| (takes, left)),
            _ => None,
        };
        let secret = secret?.trim_matches(['"', '\'']);
        is_secret(secret, Secrecy::Password).then_some(secret)
    }
}

/// Not the `1000:1000` of `docker -u`, nor the `+%H:%M` of `date -u`.
fn password_of_login(login: &str) -> Option<&str> {
    let (user, password) = login.split_once([':', '%'])?;
    let is_login = user.contains(char::is_alphabetic) && !password.starts_with('/');
    match password {
        // Some services take their key as the user.
        "" => Some(user).filter(|user| is_secret(user, Secrecy::Likely)),
        _ => (is_login && user != password).then_some(password),
    }
}

/// Calls `hide` with each secret that its position gives away.
pub(super) fn find<'a>(text: &'a str, hide: &mut impl FnMut(&'a str)) {
    let (mut command, mut done) = (Command::default(), 0);
    let mut echoed = [""; 2];
    for word in text.split_ascii_whitespace() {
        let start = range_in(text, word).start;
        if start < done {
            continue;
        }
        let expects_secret = command.next.is_some() || command.program.is_some();
        let literal = quoted(head(&text[start..], MAX_ARGUMENT_BYTES)).filter(|_| expects_secret);
        let argument = match literal {
            Some(literal) => literal.inside,
            None => word.trim_matches(['"', '\'', '`', '\\', ',', ';', '[', ']']),
        };
        done = range_in(text, argument).end;
        if let Some(secret) = command.read(argument).or_else(|| in_pgpass(word)) {
            hide(secret);
        }
        match argument {
            "|" => echoed[1] = echoed[0],
            "--password-stdin" | "--with-token" | "--stdin" | "chpasswd" | "-S"
                if is_secret(echoed[1], Secrecy::Likely) =>
            {
                hide(std::mem::take(&mut echoed[1]));
            }
            _ => echoed[0] = head(argument, MAX_ARGUMENT_BYTES),
        }
    }
}

/// `host:port:database:user:password`
fn in_pgpass(word: &str) -> Option<&str> {
    let mut fields = word.splitn(5, ':');
    let port = fields.nth(1)?;
    let is_port = port.len() >= 4 && port.bytes().all(|b| b.is_ascii_digit()) || port == "*";
    let is_name = |field: &str| field == "*" || field.starts_with(char::is_alphabetic);
    let is_entry = is_port && is_name(fields.next()?) && is_name(fields.next()?);
    fields
        .next()
        .filter(|password| is_entry && password.len() > 4)
}
