//! Secrets in a column of CSV or of a printed table, whose header names them.

use super::literal::is_secret;
use super::secret_name::{Secrecy, secrecy};
use super::words::is_identifier;

const MAX_HEADER_CELL_BYTES: usize = 40;

/// A header line that names a secret.
struct Header {
    delimiter: char,
    columns: Vec<Option<Secrecy>>,
}

pub(super) fn find<'a>(text: &'a str, hide: &mut impl FnMut(&'a str)) {
    if !text.contains('\n') {
        return;
    }
    let (mut header, mut previous) = (None::<Header>, "");
    // A printed table has rules such as `----+----` between its rows.
    let is_rule = |line: &str| line.contains("---") && !line.contains(char::is_alphanumeric);
    for line in text.lines().filter(|line| !is_rule(line)) {
        match &header {
            Some(header) if cells(line, header.delimiter).count() == header.columns.len() => {
                for (cell, column) in cells(line, header.delimiter).zip(&header.columns) {
                    if column.is_some_and(|secrecy| is_secret(cell, secrecy)) {
                        hide(cell);
                    }
                }
            }
            _ => header = Header::read(line, previous),
        }
        previous = line;
    }
}

impl Header {
    fn read(line: &str, previous: &str) -> Option<Self> {
        let delimiter = line
            .matches([',', ';', '\t', '|', '│'])
            .next()?
            .chars()
            .next()?;
        let is_name = |cell: &str| {
            (1..=MAX_HEADER_CELL_BYTES).contains(&cell.len())
                && cell.chars().all(|c| is_identifier(c) || " -".contains(c))
        };
        // With a space after its commas, it is source code or a sentence.
        let is_header = !line.contains(", ")
            && cells(line, delimiter).all(is_name)
            && cells(line, delimiter).count() > 1
            // A row in the middle of a table is no header.
            && cells(line, delimiter).count() != cells(previous, delimiter).count()
            && cells(line, delimiter).any(|cell| column(cell).is_some());
        is_header.then(|| Self {
            delimiter,
            columns: cells(line, delimiter).map(column).collect(),
        })
    }
}

/// A column of passwords may hold plain words. One headed `Token` may be a grammar's.
fn column(name: &str) -> Option<Secrecy> {
    match secrecy(name)? {
        Secrecy::Password => Some(Secrecy::Password),
        Secrecy::Credential => Some(Secrecy::Likely),
        _ => None,
    }
}

/// A line's cells, without their quotes and padding.
fn cells(line: &str, delimiter: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let ends_cell = move |c| {
        is_quoted ^= c == '"';
        c == delimiter && !is_quoted
    };
    let line = line.trim_matches([' ', '|', '│']);
    line.split(ends_cell)
        .map(|cell| cell.trim().trim_matches('"'))
}
