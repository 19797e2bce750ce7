//! One record's values, fitted to their columns. Nothing reaches the output until all of them fit.

use crate::require;

/// Nulls and empty objects take next to no bytes, so a payload's size alone would not bound its row.
const FREE_CELLS: usize = 16_384;
const CELLS_PER_BYTE: usize = 4;
const MOST_CELLS: usize = 1 << 21;
const MOST_COMPARED_IN_PAIRS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Copy,
    Arrow,
}

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Missing,
    Null,
    Boolean(bool),
    /// Also microseconds or days since 1970, and microseconds since midnight.
    Integer(i64),
    Float(f64),
    Borrowed(&'a [u8]),
    /// A range of the row's scratch.
    Made(usize, usize),
    /// The first of its fields' cells.
    Struct(usize),
    /// The next entry of a list or a map, which is a further link followed by its cells. 0 ends it.
    Link(usize),
}

pub struct Row<'a> {
    pub target: Target,
    pub cells: Vec<Cell<'a>>,
    pub scratch: Vec<u8>,
    /// Hashes of the names in the objects that are open.
    pub names: Vec<u64>,
    allowance: usize,
}

impl<'a> Row<'a> {
    pub fn new(target: Target) -> Self {
        Self { target, cells: Vec::new(), scratch: Vec::new(), names: Vec::new(), allowance: 0 }
    }

    pub fn reset(&mut self, width: usize, payload_bytes: usize) {
        self.cells.clear();
        self.cells.resize(width, Cell::Missing);
        self.scratch.clear();
        self.names.clear();
        self.allowance = MOST_CELLS.min(FREE_CELLS + CELLS_PER_BYTE * payload_bytes);
    }

    #[inline]
    pub fn spend(&mut self, cells: usize) -> Option<()> {
        self.allowance = self.allowance.checked_sub(cells)?;
        Some(())
    }

    /// Add missing cells, and return the first.
    #[inline]
    pub fn grow(&mut self, count: usize) -> usize {
        let first = self.cells.len();
        self.cells.resize(first + count, Cell::Missing);
        first
    }

    /// Add an entry of `count` cells after the link at `last`, and return the entry's own link.
    #[inline]
    pub fn link(&mut self, last: usize, count: usize) -> usize {
        let link = self.grow(1 + count);
        self.cells[last] = Cell::Link(link);
        self.cells[link] = Cell::Link(0);
        link
    }

    /// What `write` adds to the scratch, as a cell.
    #[inline]
    pub fn make(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> Option<Cell<'a>> {
        let start = self.scratch.len();
        write(&mut self.scratch)?;
        Some(Cell::Made(start, self.scratch.len()))
    }

    pub fn copy(&mut self, bytes: &[u8]) -> Option<Cell<'a>> {
        self.scratch.extend_from_slice(bytes);
        Some(Cell::Made(self.scratch.len() - bytes.len(), self.scratch.len()))
    }

    /// Empty for a cell that has none.
    #[inline]
    pub fn bytes(&self, cell: Cell<'a>) -> &[u8] {
        match cell {
            Cell::Borrowed(bytes) => bytes,
            Cell::Made(start, end) => &self.scratch[start..end],
            _ => &[],
        }
    }

    /// Note a name of the innermost open object.
    #[inline(always)]
    pub fn note_name(&mut self, name: Cell<'a>) -> Option<()> {
        self.names.push(hash(self.bytes(name)));
        require(self.names.len() <= MOST_CELLS)
    }

    /// Close the object whose names start at `first`. Two of one hash raise a doubt.
    #[inline]
    pub fn close_names(&mut self, first: usize) -> Option<()> {
        let names = &mut self.names[first..];
        let repeats = if names.len() <= MOST_COMPARED_IN_PAIRS {
            (1..names.len()).any(|at| names[..at].iter().any(|&name| name == names[at]))
        } else {
            names.sort_unstable();
            names.windows(2).any(|pair| pair[0] == pair[1])
        };
        self.names.truncate(first);
        require(!repeats)
    }
}

/// Every byte counts, and some count twice: words that overlap need no loop over the last few.
#[inline(always)]
fn hash(name: &[u8]) -> u64 {
    let mix = |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let last = if let Some(&last) = name.last_chunk() {
        let words = name.chunks_exact(8).filter_map(|word| word.first_chunk());
        words.fold(u64::from_le_bytes(last), |hash, &word| mix(mix(0, hash), u64::from_le_bytes(word)))
    } else if let (Some(&first), Some(&last)) = (name.first_chunk(), name.last_chunk()) {
        u64::from(u32::from_le_bytes(first)) << 32 | u64::from(u32::from_le_bytes(last))
    } else {
        name.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))
    };
    mix(mix(0, name.len() as u64), last)
}
