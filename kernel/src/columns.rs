//! What each place in a payload is to become. It mirrors `Type` and `Read` of the Python path.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq, Default)]
pub enum Kind {
    /// Also stands for every kind that the kernel does not know: it vouches for nulls only.
    #[default]
    Null,
    Boolean,
    Integer,
    Float,
    Decimal,
    Text,
    Bytes,
    Timestamp,
    LocalTimestamp,
    Date,
    Time,
    Uuid,
    Json,
}

/// What else a value may be written as.
#[derive(Clone, Copy, PartialEq, Default)]
pub enum Source {
    #[default]
    Itself,
    Text,
    Number,
    Base64,
    /// A count since 1970, of seconds with this many digits after the point, or of days.
    Epoch(u32),
}

#[derive(Clone, Copy, Default)]
pub struct Scalar {
    pub kind: Kind,
    pub bits: u32,
    pub length: Option<usize>,
    pub scale: Option<usize>,
    pub as_text: bool,
    pub shortest_only: bool,
    pub source: Source,
    pub truncated: bool,
}

pub enum Type {
    Scalar(Scalar),
    List(Box<Type>),
    /// Its keys are text.
    Map(Box<Type>),
    Struct(Object),
    /// An object that is taken apart: its members fill cells of the row itself.
    Parts(Object),
    /// Any value that is well formed.
    Ignored,
}

impl Type {
    /// How many cells one value takes, be it null, without the items of lists.
    pub fn weight(&self) -> usize {
        match self {
            Type::Struct(object) => object.weight + 1,
            _ => 1,
        }
    }
}

pub struct Member {
    pub name: String,
    /// Its cell, counted from the first of the row or the struct.
    pub cell: usize,
    pub to: Type,
    pub takes_objects: bool,
}

/// A member's name as JSON has it, with its quotes and the colon.
pub struct Label {
    text: Vec<u8>,
    /// Its first bytes, each with the mask of those that it has.
    words: [(u64, u64); 3],
}

impl Label {
    fn new(name: &str) -> Self {
        let mut text = Vec::new();
        crate::json::write_string(name.as_bytes(), &mut text);
        text.push(b':');
        let mut words = [(0, 0); 3];
        for (at, &byte) in text.iter().enumerate().take(24) {
            words[at / 8].0 |= u64::from(byte) << (at % 8 * 8);
            words[at / 8].1 |= 0xff << (at % 8 * 8);
        }
        Self { text, words }
    }

    /// Its length, if `text` starts with it.
    #[inline(always)]
    pub fn starting(&self, text: &[u8]) -> Option<usize> {
        let is_there = match text.first_chunk::<24>() {
            Some(start) if self.text.len() <= 24 => {
                let theirs = |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| start[8 * at + byte]));
                (0..3).fold(0, |any, at| any | (theirs(at) ^ self.words[at].0) & self.words[at].1) == 0
            }
            _ => text.starts_with(&self.text),
        };
        is_there.then_some(self.text.len())
    }
}

pub struct Object {
    pub members: Vec<Member>,
    weight: usize,
    by_name: HashMap<Vec<u8>, usize>,
    labels: Vec<Label>,
    /// Which member came first last time, and which after each. Writers mostly keep to one order.
    successors: Vec<AtomicUsize>,
}

impl Object {
    pub fn new(members: Vec<Member>) -> Self {
        Self {
            weight: members.iter().map(|member| member.to.weight()).sum(),
            by_name: members.iter().zip(0..).map(|(member, at)| (member.name.clone().into(), at)).collect(),
            labels: members.iter().map(|member| Label::new(&member.name)).collect(),
            successors: (0..=members.len()).map(AtomicUsize::new).collect(),
            members,
        }
    }

    pub fn find(&self, name: &[u8]) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The member that is likely to come next, and its label. `after` is 0, or one more than a member.
    #[inline]
    pub fn expected(&self, after: usize) -> Option<(usize, &Label)> {
        let index = self.successors[after].load(Relaxed);
        Some((index, self.labels.get(index)?))
    }

    pub fn expect(&self, after: usize, index: usize) {
        self.successors[after].store(index, Relaxed);
    }
}

/// One field of the payloads. Those that are `is_kept` are the columns, in their order, and come first.
pub struct Read {
    /// Without one it is always missing.
    pub path: Option<Vec<String>>,
    pub to: Type,
    pub nullable: bool,
    pub has_default: bool,
    pub takes_objects: bool,
    pub is_kept: bool,
}

/// The object that payloads are. Each object inside it takes a further cell, counted in `width`.
pub fn tree(leaves: Vec<(Vec<String>, Member)>, width: &mut usize) -> Object {
    let mut members = Vec::new();
    let mut inner: Vec<(String, Vec<_>)> = Vec::new();
    for (mut path, member) in leaves {
        let name = path.remove(0);
        if path.is_empty() {
            members.push(Member { name, ..member });
        } else if let Some((_, known)) = inner.iter_mut().find(|(known, _)| *known == name) {
            known.push((path, member));
        } else {
            inner.push((name, vec![(path, member)]));
        }
    }
    for (name, leaves) in inner {
        let to = Type::Parts(tree(leaves, width));
        members.push(Member { name, cell: *width, to, takes_objects: true });
        *width += 1;
    }
    Object::new(members)
}
