//! Reads JSON in place, by RFC 8259, without allocating or recursing.
//!
//! A [`Cursor`] checks grammar only and answers `None` where it is broken. UTF-8 is checked apart,
//! over the whole text at once, which is far quicker.

use std::borrow::Cow;

use super::window::{self, Window};
use super::{Fault, Leaf};

/// Above Jackson's limit of 1,000, so whatever a Java producer writes is read.
pub const MAX_DEPTH: usize = 1024;

/// Checks that `bytes` are exactly one JSON value in UTF-8.
pub fn well_formed(bytes: &[u8]) -> Result<(), Box<Fault>> {
    scan(bytes, |_, _| {})
}

/// Like [`well_formed`], and shows `member` each name and value if the text is an object.
pub fn scan<'a>(
    bytes: &'a [u8],
    mut member: impl FnMut(Text<'a>, &'a [u8]),
) -> Result<(), Box<Fault>> {
    utf8(bytes)?;
    let mut cursor = Cursor::new(bytes);
    let read = match cursor.peek() {
        Some(b'{') => cursor.members(|name, cursor| {
            member(name, cursor.value()?);
            Some(())
        }),
        _ => cursor.value().map(drop),
    };
    if read.is_some() && cursor.peek().is_none() {
        return Ok(());
    }
    Err(Fault::malformed(if cursor.too_deep {
        format!("its JSON is nested deeper than the limit of {MAX_DEPTH}")
    } else if cursor.at >= bytes.len() {
        format!("its JSON is cut short after {} bytes", bytes.len())
    } else {
        format!("its JSON is broken at byte {}", cursor.at)
    }))
}

pub fn utf8(bytes: &[u8]) -> Result<(), Box<Fault>> {
    if window::is_short_ascii(bytes) {
        return Ok(());
    }
    match simdutf8::compat::from_utf8(bytes) {
        Ok(_) => Ok(()),
        Err(error) => {
            let at = error.valid_up_to();
            Err(Fault::malformed(format!(
                "its JSON is not UTF-8 at byte {at}"
            )))
        }
    }
}

/// The text with `\ufffd` in place of each escape that is half a surrogate pair.
///
/// Such an escape is legal JSON, and Java writes one for a string that was cut inside an emoji. No
/// Rust string can hold it.
pub fn mended(text: &[u8]) -> Cow<'_, [u8]> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (Cow::Borrowed(text), 0);
    while let Some(skipped) = text.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += skipped;
        at += match unit(at) {
            Some(0xd800..0xdc00) if matches!(unit(at + 6), Some(0xdc00..0xe000)) => 12,
            Some(0xd800..0xe000) => {
                mended.to_mut()[at + 2..at + 6].copy_from_slice(b"fffd");
                6
            }
            _ => 2,
        };
    }
    mended
}

/// About how many names and values a text has, and how deep they nest.
pub fn measure(payload: &[u8]) -> (usize, usize) {
    let mut cursor = Cursor::new(payload);
    let (mut tokens, mut depth, mut deepest) = (0, 0usize, 0);
    while let Some(byte) = cursor.peek() {
        match byte {
            b'"' if cursor.string().is_some() => continue,
            b'"' => break,
            b'[' | b'{' => (tokens, depth) = (tokens + 2, depth + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' | b':' => tokens += 1,
            _ => {}
        }
        deepest = deepest.max(depth);
        cursor.eat(byte);
    }
    (tokens, deepest)
}

/// The text of the value under a path of member names.
pub fn find<'a>(mut bytes: &'a [u8], path: &[&str]) -> Option<&'a [u8]> {
    for step in path {
        let mut found = None;
        Cursor::new(bytes).members(|name, cursor| {
            let value = cursor.value()?;
            if name.is(step) {
                found = Some(value);
            }
            Some(())
        })?;
        bytes = found?;
    }
    Some(bytes)
}

pub fn leaf(bytes: &[u8], path: &[&str]) -> Option<Leaf> {
    let mut cursor = Cursor::new(find(bytes, path)?);
    match cursor.peek()? {
        b'"' => Some(Leaf::Text(cursor.string()?.decode().into_owned())),
        _ => cursor.integer().map(Leaf::Integer),
    }
}

/// A JSON string as it is written.
#[derive(Copy, Clone)]
pub struct Text<'a> {
    quoted: &'a [u8],
    has_escapes: bool,
}

impl<'a> Text<'a> {
    /// The string's bytes. Only one with escapes allocates.
    #[inline]
    pub fn bytes(self) -> Cow<'a, [u8]> {
        if self.has_escapes {
            Cow::Owned(self.unescape().into_bytes())
        } else {
            Cow::Borrowed(self.raw())
        }
    }

    pub fn decode(self) -> Cow<'a, str> {
        if self.has_escapes {
            Cow::Owned(self.unescape())
        } else {
            String::from_utf8_lossy(self.raw())
        }
    }

    #[inline]
    pub fn is(self, other: &str) -> bool {
        // An escape takes at most six bytes for each one that it stands for.
        self.raw().len() <= other.len() * 6 && *self.bytes() == *other.as_bytes()
    }

    /// The string with its quotes, unless it has escapes.
    #[inline]
    pub fn plainly_quoted(self) -> Option<&'a [u8]> {
        (!self.has_escapes).then_some(self.quoted)
    }

    /// What stands between the quotes.
    #[inline]
    pub fn raw(self) -> &'a [u8] {
        &self.quoted[1..self.quoted.len() - 1]
    }

    fn unescape(self) -> String {
        serde_json::from_slice(self.quoted)
            .or_else(|_| serde_json::from_slice(&mended(self.quoted)))
            .unwrap_or_else(|_| String::from_utf8_lossy(self.raw()).into_owned())
    }
}

#[derive(Clone)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
    too_deep: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            at: 0,
            too_deep: false,
        }
    }

    /// How many bytes it has moved past.
    pub fn position(&self) -> usize {
        self.at
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.bytes.get(self.at) == Some(&byte) || self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    pub fn expect(&mut self, byte: u8) -> Option<()> {
        self.eat(byte).then_some(())
    }

    /// Moves past `text` if exactly that comes next.
    #[inline(always)]
    pub fn eat_exactly(&mut self, text: &[u8]) -> bool {
        let found = self.bytes[self.at..].starts_with(text);
        if found {
            self.at += text.len();
        }
        found
    }

    /// As `eat_exactly`, for the first `len` bytes of `text`. It is quicker if more follow them.
    #[inline(always)]
    pub fn eat_start_of(&mut self, text: &[u8], len: usize) -> bool {
        let rest = &self.bytes[self.at..];
        let found = match Window::on(rest).zip(Window::on(text)) {
            Some((next, wanted)) if len <= window::BYTES => next.common_len(wanted) >= len,
            _ => rest.starts_with(&text[..len]),
        };
        if found {
            self.at += len;
        }
        found
    }

    #[inline(always)]
    pub fn string(&mut self) -> Option<Text<'a>> {
        self.expect(b'"')?;
        let start = self.at - 1;
        let mut has_escapes = false;
        loop {
            self.skip_plain_text();
            match *self.bytes.get(self.at)? {
                b'"' => {
                    self.at += 1;
                    return Some(Text {
                        quoted: &self.bytes[start..self.at],
                        has_escapes,
                    });
                }
                b'\\' => {
                    has_escapes = true;
                    self.escape()?;
                }
                ..0x20 => return None,
                _ => self.at += 1,
            }
        }
    }

    /// Moves towards the next quote, backslash or control character.
    #[inline(always)]
    fn skip_plain_text(&mut self) {
        while let Some(next) = Window::on(&self.bytes[self.at..]) {
            let len = next.plain_text_len();
            self.at += len;
            if len < window::BYTES {
                return;
            }
        }
    }

    #[inline(always)]
    fn escape(&mut self) -> Option<()> {
        self.at += match &self.bytes[self.at + 1..] {
            [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return None,
        };
        Some(())
    }

    #[inline]
    fn eat_any(&mut self, a: u8, b: u8) -> bool {
        let found = self
            .bytes
            .get(self.at)
            .is_some_and(|next| *next == a || *next == b);
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let len = self.digits_len();
        self.at += len;
        (len > 0).then_some(())
    }

    #[inline(always)]
    fn digits_len(&self) -> usize {
        let rest = &self.bytes[self.at..];
        let mut len = match Window::on(rest).map(Window::digits_len) {
            Some(len @ ..window::BYTES) => return len,
            all_or_none => all_or_none.unwrap_or(0),
        };
        while rest.get(len).is_some_and(u8::is_ascii_digit) {
            len += 1;
        }
        len
    }

    #[inline(always)]
    pub fn number(&mut self) -> Option<()> {
        self.eat(b'-');
        if !self.eat_exactly(b"0") {
            self.digits()?;
        }
        if self.eat_exactly(b".") {
            self.digits()?;
        }
        if self.eat_any(b'e', b'E') {
            self.eat_any(b'+', b'-');
            self.digits()?;
        }
        Some(())
    }

    /// Moves past a signed integer of 8, 16, 32 or 64 bits. Most are seen to fit by their length.
    #[inline(always)]
    pub fn eat_integer(&mut self, bits: u32) -> bool {
        // The length and the first digit of the least number that is too large.
        const LIMITS: [(usize, u8); 4] = [(3, b'1'), (5, b'3'), (10, b'2'), (19, b'9')];
        let (rest, len) = (&self.bytes[self.at..], self.digits_len());
        if let (Some(&first @ b'1'..=b'9'), Some(b',' | b'}')) = (rest.first(), rest.get(len))
            && (len, first) < LIMITS[(bits.ilog2() as usize - 3) % 4]
        {
            self.at += len;
            return true;
        }
        let number = self.integer();
        number.is_some_and(|number| matches!(number >> (bits - 1), 0 | -1))
    }

    /// A number with no fraction or exponent that fits in 64 bits.
    pub fn integer(&mut self) -> Option<i64> {
        let negative = self.eat(b'-');
        let start = self.at;
        let mut size = 0u64;
        while let Some(digit @ b'0'..=b'9') = self.bytes.get(self.at) {
            size = size.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
            self.at += 1;
        }
        match self.at - start {
            1 => {}
            2..=19 if self.bytes[start] != b'0' => {}
            _ => return None,
        }
        if let Some(b'.' | b'e' | b'E') = self.bytes.get(self.at) {
            return None;
        }
        if negative {
            0i64.checked_sub_unsigned(size)
        } else {
            i64::try_from(size).ok()
        }
    }

    /// A member's name and its colon.
    #[inline(always)]
    pub fn name(&mut self) -> Option<Text<'a>> {
        let name = self.string()?;
        self.expect(b':')?;
        Some(name)
    }

    /// Reads an object. `member` has to read each value.
    pub fn members(
        &mut self,
        mut member: impl FnMut(Text<'a>, &mut Self) -> Option<()>,
    ) -> Option<()> {
        self.expect(b'{')?;
        if self.eat(b'}') {
            return Some(());
        }
        loop {
            let name = self.name()?;
            member(name, self)?;
            if !self.eat(b',') {
                return self.expect(b'}');
            }
        }
    }

    /// Moves past any one value and gives its text.
    #[inline]
    pub fn value(&mut self) -> Option<&'a [u8]> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'{' | b'[' => self.container()?,
            _ => self.scalar(first)?,
        }
        Some(&self.bytes[start..self.at])
    }

    /// Moves past a value that starts with `first`, and is no array or object.
    #[inline(always)]
    pub fn scalar(&mut self, first: u8) -> Option<()> {
        match first {
            b'"' => self.string().map(drop),
            b't' => self.eat_exactly(b"true").then_some(()),
            b'f' => self.eat_exactly(b"false").then_some(()),
            b'n' => self.eat_exactly(b"null").then_some(()),
            _ => self.number(),
        }
    }

    /// On a copy, whose position stays in a register.
    #[inline(never)]
    fn container(&mut self) -> Option<()> {
        let mut copy = self.clone();
        let read = copy.container_inline();
        *self = copy;
        read
    }

    #[inline(always)]
    fn container_inline(&mut self) -> Option<()> {
        // One bit for each open container, set for an object.
        let mut objects = [0u64; MAX_DEPTH / 64];
        let mut depth = 0;
        loop {
            match self.peek()? {
                open @ (b'{' | b'[') => {
                    if depth == MAX_DEPTH {
                        self.too_deep = true;
                        return None;
                    }
                    self.at += 1;
                    let is_object = open == b'{';
                    if !self.eat(if is_object { b'}' } else { b']' }) {
                        objects[depth / 64] &= !(1 << (depth % 64));
                        objects[depth / 64] |= u64::from(is_object) << (depth % 64);
                        depth += 1;
                        if is_object {
                            self.name()?;
                        }
                        continue;
                    }
                }
                first => self.scalar(first)?,
            }
            loop {
                let Some(top) = depth.checked_sub(1) else {
                    return Some(());
                };
                let in_object = objects[top / 64] >> (top % 64) & 1 == 1;
                if self.eat(b',') {
                    if in_object {
                        self.name()?;
                    }
                    break;
                }
                self.expect(if in_object { b'}' } else { b']' })?;
                depth = top;
            }
        }
    }
}
