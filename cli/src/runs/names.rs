//! Texts that many rows repeat, each held once.

use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::HashMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name(NonZeroU32);

#[derive(Default)]
pub(crate) struct Names {
    texts: Vec<Arc<str>>,
    names: HashMap<Arc<str>, Name>,
}

impl Names {
    pub(crate) fn add(&mut self, text: Option<&str>) -> Option<Name> {
        let text = text?;
        self.find(text).or_else(|| {
            let text: Arc<str> = text.into();
            self.texts.push(text.clone());
            let name = Name(NonZeroU32::new(self.texts.len() as u32)?);
            self.names.insert(text, name);
            Some(name)
        })
    }

    pub(crate) fn find(&self, text: &str) -> Option<Name> {
        self.names.get(text).copied()
    }

    pub(crate) fn text(&self, name: Option<Name>) -> Option<&str> {
        Some(&self.texts[name?.0.get() as usize - 1])
    }
}
