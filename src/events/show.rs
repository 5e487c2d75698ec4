//! Values as a terminal shows them.

use std::fmt::{self, Write};

/// Shows text with its control characters escaped, so that it cannot move the cursor, start a new
/// line or reverse what follows.
#[derive(Clone, Copy, Debug)]
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                write!(f, "{}", c.escape_default())
            } else {
                f.write_char(c)
            }
        })
    }
}

/// Shows milliseconds to about three digits, in a unit that suits them.
#[derive(Clone, Copy, Debug)]
pub struct Millis(pub f64);

impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ms = self.0;
        f.pad(&match ms {
            ..9.995 => format!("{ms:.2} ms"),
            ..99.95 => format!("{ms:.1} ms"),
            ..999.5 => format!("{ms:.0} ms"),
            ..9_995.0 => format!("{:.2} s", ms / 1e3),
            ..99_950.0 => format!("{:.1} s", ms / 1e3),
            ..5_997_000.0 => format!("{:.1} min", ms / 6e4),
            _ => format!("{:.1} h", ms / 3.6e6),
        })
    }
}

/// Shows milliseconds that are still growing, in whole seconds: `5 s`, `2 min 5 s` or `1 h 2 min`.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Clock(pub f64);

impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match (self.0 / 1e3) as u64 {
            seconds @ 0..60 => format!("{seconds} s"),
            seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
            seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        })
    }
}
