//! Strings that share a buffer, so that parsing and slicing copy nothing.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    ops::{Deref, Range},
    rc::Rc,
};

use crate::codec::filter::limits::{self, Held};

/// The buffer's own fields, and the allocator's.
const OVERHEAD: usize = 96;

/// A string that counts its memory as it grows.
pub(crate) struct TextBuffer {
    text: String,
    /// For an error's message, the same without the values that it quotes.
    reason: Option<Box<str>>,
    held: Held,
}

impl TextBuffer {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        let held = Held::new(bytes.saturating_add(OVERHEAD));
        Self { text: String::with_capacity(bytes), reason: None, held }
    }

    pub(crate) fn push_str(&mut self, more: &str) {
        let needed = self.text.len() + more.len();
        if needed > self.text.capacity() {
            let capacity = self.held.grow_buffer(self.text.capacity(), needed, 1);
            self.text.reserve_exact(capacity - self.text.len());
        }
        self.text.push_str(more);
    }

    pub(crate) fn push(&mut self, character: char) {
        self.push_str(character.encode_utf8(&mut [0; 4]));
    }
}

#[derive(Clone)]
pub(crate) struct Text {
    buffer: Rc<TextBuffer>,
    // The limit on memory keeps these small.
    start: u32,
    end: u32,
}

impl Text {
    pub(super) fn message(text: String, reason: String) -> Self {
        let held = Held::new(text.capacity() + reason.len() + OVERHEAD);
        TextBuffer { text, reason: Some(reason.into()), held }.into()
    }

    pub(crate) fn reason(&self) -> Option<&str> {
        self.buffer.reason.as_deref()
    }

    /// The range is in bytes, and ends at characters' boundaries.
    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        let (start, end) = (self.start + range.start as u32, self.start + range.end as u32);
        Self { buffer: self.buffer.clone(), start, end }
    }

    /// `part` must be borrowed from this string.
    pub(crate) fn share(&self, part: &str) -> Self {
        let start = part.as_ptr().addr() - self.as_ptr().addr();
        self.slice(start..start + part.len())
    }

    /// In place where nothing shares the buffer, so that appending again and again is linear.
    pub(super) fn append(mut self, more: &str) -> Self {
        match Rc::get_mut(&mut self.buffer) {
            Some(buffer) if self.start == 0 && buffer.reason.is_none() => {
                buffer.text.truncate(self.end as usize);
                buffer.push_str(more);
                self.end = buffer.text.len() as u32;
                self
            }
            _ => {
                let mut buffer = TextBuffer::with_capacity(self.len() + more.len());
                buffer.push_str(&self);
                buffer.push_str(more);
                buffer.into()
            }
        }
    }
}

impl From<TextBuffer> for Text {
    fn from(buffer: TextBuffer) -> Self {
        Self { start: 0, end: buffer.text.len() as u32, buffer: buffer.into() }
    }
}

/// For a string that is short, or that was checked against the free memory.
impl From<String> for Text {
    fn from(text: String) -> Self {
        TextBuffer { held: Held::new(text.capacity() + OVERHEAD), text, reason: None }.into()
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        let mut buffer = TextBuffer::with_capacity(text.len());
        buffer.text.push_str(text);
        buffer.into()
    }
}

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.buffer.text[self.start as usize..self.end as usize]
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        self
    }
}

impl Hash for Text {
    fn hash<H: Hasher>(&self, state: &mut H) {
        limits::spend_on_bytes(self.len());
        (**self).hash(state);
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Text {}
