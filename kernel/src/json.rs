//! One JSON object to a row. It is strict, and doubts a repeated name at any depth.

use crate::columns::{Kind, Object, Type};
use crate::numbers::{Number, ONES, short_integer};
use crate::require;
use crate::row::{Cell, Row};

/// Fill the row from a payload. `depth` is how many objects and arrays may lie one inside the other.
pub fn read<'a>(payload: &'a [u8], root: &Object, depth: usize, row: &mut Row<'a>) -> Option<()> {
    simdutf8::basic::from_utf8(payload).ok()?;
    let mut parser = Parser { text: payload, at: 0, is_compact: true, row };
    require(parser.peek()? == b'{')?;
    parser.object(root, 0, false, depth)?;
    require(parser.peek().is_none())
}

struct Parser<'a, 'r> {
    text: &'a [u8],
    at: usize,
    /// Whether there has been no space between tokens and no escape.
    is_compact: bool,
    row: &'r mut Row<'a>,
}

impl<'a> Parser<'a, '_> {
    /// The first byte of the next token.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.text.get(self.at)?;
            if byte > b' ' || !matches!(byte, b' ' | b'\t' | b'\n' | b'\r') {
                return Some(byte);
            }
            self.at += 1;
            self.is_compact = false;
        }
    }

    #[inline(always)]
    fn pass(&mut self, byte: u8) -> Option<()> {
        require(self.peek()? == byte)?;
        self.at += 1;
        Some(())
    }

    #[inline(always)]
    fn word(&mut self, word: &[u8]) -> Option<()> {
        require(self.text[self.at..].starts_with(word))?;
        self.at += word.len();
        Some(())
    }

    /// Pass an opening bracket, and say whether anything comes before `closing`.
    #[inline(always)]
    fn open(&mut self, closing: u8) -> Option<bool> {
        self.at += 1;
        let is_empty = self.peek()? == closing;
        self.at += usize::from(is_empty);
        Some(!is_empty)
    }

    /// Pass a comma or `closing`, and say whether it was a comma.
    #[inline(always)]
    fn goes_on(&mut self, closing: u8) -> Option<bool> {
        let byte = self.peek()?;
        self.at += 1;
        (byte == b',' || byte == closing).then_some(byte == b',')
    }

    #[inline(always)]
    fn number(&mut self) -> Option<Number<'a>> {
        let number = Number::starting(&self.text[self.at..])?;
        self.at += number.text.len();
        Some(number)
    }

    /// Pass the string whose quote is next, unless it has an escape.
    #[inline(always)]
    fn plain_string(&mut self) -> Option<&'a [u8]> {
        let rest = &self.text[self.at + 1..];
        let length = plain_length(rest);
        require(*rest.get(length)? == b'"')?;
        self.at += length + 2;
        Some(&rest[..length])
    }

    #[inline(always)]
    fn string(&mut self) -> Option<Cell<'a>> {
        require(self.peek()? == b'"')?;
        if let Some(text) = self.plain_string() {
            return Some(Cell::Borrowed(text));
        }
        self.is_compact = false;
        let start = self.row.scratch.len();
        self.at += 1 + unescape(&self.text[self.at + 1..], &mut self.row.scratch)?;
        Some(Cell::Made(start, self.row.scratch.len()))
    }

    /// Fill the cells from `first` on. A struct may have further names, if their values are null.
    fn object(&mut self, object: &Object, first: usize, is_struct: bool, depth: usize) -> Option<()> {
        let (depth, names) = (depth.checked_sub(1)?, self.row.names.len());
        let (mut goes_on, mut after) = (self.open(b'}')?, 0);
        while goes_on {
            self.peek()?;
            let rest = &self.text[self.at..];
            let expected =
                object.expected(after).and_then(|(index, label)| Some((index, label.starting(rest)?)));
            let index = match expected {
                Some((index, length)) => {
                    self.at += length;
                    Some(index)
                }
                None => self.unexpected_name(object, after)?,
            };
            let byte = self.peek()?;
            if let Some(index) = index {
                let member = &object.members[index];
                require(matches!(self.row.cells[first + member.cell], Cell::Missing))?;
                require(member.takes_objects || byte != b'{')?;
                self.value(byte, &member.to, first + member.cell, depth)?;
                after = index + 1;
            } else {
                require(is_struct)?;
                self.word(b"null")?;
            }
            goes_on = self.goes_on(b'}')?;
        }
        self.row.close_names(names)
    }

    /// Pass a name and its colon, and say which member it is.
    #[inline(never)]
    fn unexpected_name(&mut self, object: &Object, after: usize) -> Option<Option<usize>> {
        let name = self.string()?;
        let found = object.find(self.row.bytes(name));
        match found {
            Some(index) => object.expect(after, index),
            None => self.row.note_name(name)?,
        }
        self.pass(b':').map(|()| found)
    }

    /// Fill one cell from the value that starts with `byte`.
    #[inline(always)]
    fn value(&mut self, byte: u8, to: &Type, cell: usize, depth: usize) -> Option<()> {
        // The two commonest cases come first, and stay in registers.
        match to {
            Type::Scalar(to) if to.kind == Kind::Integer => {
                if let Some((integer, length)) = short_integer(&self.text[self.at..]) {
                    self.at += length;
                    self.row.cells[cell] = to.fitting_integer(integer)?;
                    return Some(());
                }
            }
            Type::Scalar(to) if to.kind == Kind::Text && to.length.is_none() && byte == b'"' => {
                if let Some(text) = self.plain_string() {
                    self.row.cells[cell] = Cell::Borrowed(text);
                    return Some(());
                }
            }
            _ => {}
        }
        self.any_value(byte, to, cell, depth)
    }

    #[inline(never)]
    fn any_value(&mut self, byte: u8, to: &Type, cell: usize, depth: usize) -> Option<()> {
        self.row.cells[cell] = match (to, byte) {
            (Type::Parts(object), b'{') => self.object(object, 0, false, depth).map(|()| Cell::Null)?,
            (Type::Parts(_), _) => return None,
            (_, b'n') => self.word(b"null").map(|()| Cell::Null)?,
            (Type::Scalar(to), _) if to.kind == Kind::Json => self.document(depth)?,
            (Type::Scalar(to), b'"') => to.text(self.string()?, self.row)?,
            (Type::Scalar(to), b't') => self.word(b"true").and_then(|()| to.boolean(true, self.row))?,
            (Type::Scalar(to), b'f') => self.word(b"false").and_then(|()| to.boolean(false, self.row))?,
            (Type::Scalar(to), _) => to.number(self.number()?, self.row)?,
            (Type::Struct(object), b'{') => {
                let first = self.row.grow(object.members.len());
                self.object(object, first, true, depth).map(|()| Cell::Struct(first))?
            }
            (Type::List(item), b'[') => return self.list(item, cell, depth),
            (Type::Ignored, _) => self.skip(depth).map(|()| Cell::Null)?,
            _ => return None,
        };
        Some(())
    }

    fn list(&mut self, item: &Type, mut last: usize, depth: usize) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        self.row.cells[last] = Cell::Link(0);
        let mut goes_on = self.open(b']')?;
        while goes_on {
            self.row.spend(item.weight())?;
            last = self.row.link(last, 1);
            let byte = self.peek()?;
            self.value(byte, item, last + 1, depth)?;
            goes_on = self.goes_on(b']')?;
        }
        Some(())
    }

    /// Any value, as Python writes it: with no spaces and the fewest escapes. Numbers stay as they are.
    fn document(&mut self, depth: usize) -> Option<Cell<'a>> {
        let start = self.at;
        self.is_compact = true;
        self.skip(depth)?;
        let text = &self.text[start..self.at];
        if self.is_compact { Some(Cell::Borrowed(text)) } else { self.row.make(|out| compact(text, out)) }
    }

    /// Check a value and pass it.
    #[inline(always)]
    fn skip(&mut self, depth: usize) -> Option<()> {
        match self.peek()? {
            b'"' => self.string().map(drop),
            b'{' => self.skip_object(depth.checked_sub(1)?),
            b'[' => self.skip_array(depth.checked_sub(1)?),
            b'n' => self.word(b"null"),
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            _ => match short_integer(&self.text[self.at..]) {
                Some((_, length)) => {
                    self.at += length;
                    Some(())
                }
                None => self.number().map(drop),
            },
        }
    }

    fn skip_object(&mut self, depth: usize) -> Option<()> {
        let (names, mut goes_on) = (self.row.names.len(), self.open(b'}')?);
        while goes_on {
            let name = self.string()?;
            self.row.note_name(name)?;
            self.pass(b':')?;
            self.skip(depth)?;
            goes_on = self.goes_on(b'}')?;
        }
        self.row.close_names(names)
    }

    fn skip_array(&mut self, depth: usize) -> Option<()> {
        let mut goes_on = self.open(b']')?;
        while goes_on {
            self.skip(depth)?;
            goes_on = self.goes_on(b']')?;
        }
        Some(())
    }
}

#[inline(always)]
fn needs_escape(byte: u8) -> bool {
    (byte < b' ') | (byte == b'"') | (byte == b'\\')
}

/// How many bytes come before the first quote, backslash or control character.
#[inline(always)]
fn plain_length(text: &[u8]) -> usize {
    let mut at = 0;
    while let Some(&word) = text[at..].first_chunk() {
        // In the result, the lowest bit that is set is in the first byte that is below `bound`.
        let below = |word: u64, bound: u64| word.wrapping_sub(ONES * bound) & !word & (ONES * 0x80);
        let word = u64::from_le_bytes(word);
        let found = below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
        if at == 64 {
            at += plain_blocks(&text[at..]);
        }
    }
    at + text[at..].iter().take_while(|&&byte| !needs_escape(byte)).count()
}

/// The same in whole blocks, written so that the compiler uses vector instructions.
#[inline(never)]
fn plain_blocks(text: &[u8]) -> usize {
    let is_plain = |block: &&[u8]| block.iter().fold(0, |any, &byte| any | u8::from(needs_escape(byte))) == 0;
    text.chunks_exact(64).take_while(is_plain).count() * 64
}

/// Write the value of the string whose opening quote came before `text`. Returns the length of its rest.
fn unescape(text: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    let unit = |at: usize| {
        let [b'\\', b'u', digits @ ..] = text.get(at..at + 6)? else { return None };
        digits.iter().try_fold(0, |sum, &digit| Some(sum << 4 | char::from(digit).to_digit(16)?))
    };
    let mut at = 0;
    loop {
        let length = plain_length(&text[at..]);
        out.extend_from_slice(&text[at..at + length]);
        at += length;
        match text[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'u', ..] => {
                let mut code = unit(at).filter(|&code| code != 0)?;
                if (0xd800..0xdc00).contains(&code) {
                    at += 6;
                    let low = unit(at).filter(|low| (0xdc00..0xe000).contains(low))?;
                    code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
                }
                out.extend_from_slice(char::from_u32(code)?.encode_utf8(&mut [0; 4]).as_bytes());
                at += 6;
            }
            [b'\\', letter, ..] => {
                out.push(match letter {
                    b'"' | b'\\' | b'/' => letter,
                    _ => SHORT_ESCAPES.iter().find(|escape| escape.1 == letter)?.0,
                });
                at += 2;
            }
            _ => return None,
        }
    }
}

const SHORT_ESCAPES: [(u8, u8); 7] =
    [(b'"', b'"'), (b'\\', b'\\'), (b'\n', b'n'), (b'\r', b'r'), (b'\t', b't'), (8, b'b'), (12, b'f')];

pub fn write_string(mut text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    loop {
        let (plain, rest) = text.split_at(plain_length(text));
        out.extend_from_slice(plain);
        let Some((&byte, rest)) = rest.split_first() else { break };
        match SHORT_ESCAPES.iter().find(|escape| escape.0 == byte) {
            Some(escape) => out.extend_from_slice(&[b'\\', escape.1]),
            None => out.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
        }
        text = rest;
    }
    out.push(b'"');
}

/// Rewrite a value that is known to be well formed.
fn compact(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (mut at, mut value) = (0, Vec::new());
    while let Some(&byte) = text.get(at) {
        at += 1;
        if byte == b'"' {
            let end = at + plain_length(&text[at..]);
            if *text.get(end)? == b'"' {
                out.extend_from_slice(&text[at - 1..=end]);
                at = end + 1;
            } else {
                value.clear();
                at += unescape(&text[at..], &mut value)?;
                write_string(&value, out);
            }
        } else if byte > b' ' {
            out.push(byte);
        }
    }
    Some(())
}
