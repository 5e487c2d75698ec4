//! One line of the screen. Users' text is escaped, and nothing passes the right edge.

use turnscope::events::Printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// ANSI styles.
pub(super) const PLAIN: &str = "";
pub(super) const BOLD: &str = "1";
pub(super) const FAINT: &str = "2";
pub(super) const RED: &str = "31";
pub(super) const YELLOW: &str = "33";

#[derive(Clone)]
pub(super) struct ScreenLine {
    pub(super) text: String,
    /// How many columns are left.
    room: usize,
    colour: bool,
}

impl ScreenLine {
    pub(super) fn new(columns: usize, colour: bool) -> Self {
        Self {
            text: String::new(),
            room: columns,
            colour,
        }
    }

    pub(super) fn add(self, style: &str, text: &str) -> Self {
        let text = fitted(text, self.room);
        self.push(style, &text)
    }

    pub(super) fn has_room_for(&self, text: &str) -> bool {
        text.width() <= self.room
    }

    /// Adds `text` after two spaces, unless it is empty.
    pub(super) fn then(self, style: &str, text: &str) -> Self {
        match text {
            "" => self,
            _ => self.add(PLAIN, "  ").add(style, text),
        }
    }

    /// Fills exactly `columns`, from the left.
    pub(super) fn left(self, style: &str, text: &str, columns: usize) -> Self {
        let text = fitted(text, columns.min(self.room));
        let padding = " ".repeat(columns.saturating_sub(text.width()));
        self.push(style, &text).add(PLAIN, &padding)
    }

    /// Fills at least `columns`, from the right, since a figure must not be cut.
    pub(super) fn right(self, style: &str, text: &str, columns: usize) -> Self {
        let padding = " ".repeat(columns.saturating_sub(text.width()).max(1));
        self.add(PLAIN, &padding).add(style, text)
    }

    fn push(mut self, style: &str, text: &str) -> Self {
        self.room = self.room.saturating_sub(text.width());
        match self.colour && style != PLAIN && !text.is_empty() {
            true => self.text += &format!("\x1b[{style}m{text}\x1b[0m"),
            false => self.text += text,
        }
        self
    }
}

/// `text` escaped, and cut with an ellipsis if it is wider than `columns`.
fn fitted(text: &str, columns: usize) -> String {
    let text = Printable(text).to_string();
    if text.width() <= columns {
        return text;
    }
    let mut width = 0;
    let fits = |c: &char| {
        width += c.width().unwrap_or(0);
        width < columns
    };
    let ellipsis = (columns > 0).then_some('…');
    text.chars().take_while(fits).chain(ellipsis).collect()
}
