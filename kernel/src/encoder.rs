//! Many payloads to the rows of fixed columns, leaving out those that raise any doubt.

use crate::avro::{self, Plan, Schema};
use crate::columns::{Member, Object, Read, tree};
use crate::row::{Cell, Row, Target};
use crate::{json, require};

/// It bounds the stack.
const MOST_DEPTH: usize = 64;
/// Of the payloads of one call. With the bounds on each row, it keeps every offset within 31 bits.
const MOST_BYTES: usize = 32 << 20;
const MOST_PAYLOADS: usize = 8192;
const MOST_WRITERS: usize = 256;

pub trait Output {
    const TARGET: Target;
    fn reserve(&mut self, rows: usize, payload_bytes: usize);
    /// Where the next row will start.
    fn position(&self) -> usize;
    fn push(&mut self, row: &Row);
}

/// A payload that gave no row, and the output's position at which its rows belong.
pub type Doubt = (usize, usize);

/// How the payloads that start with `prefix` go on: as Avro by a plan, or else as JSON.
struct Writer {
    prefix: Vec<u8>,
    plan: Option<Plan>,
}

struct Constraints {
    takes_null: bool,
    takes_missing: bool,
}

pub struct Encoder {
    root: Object,
    width: usize,
    columns: Vec<Constraints>,
    /// The columns that do not take both.
    constrained: Vec<usize>,
    writers: Vec<Writer>,
    max_depth: usize,
    max_record_bytes: usize,
}

impl Encoder {
    pub fn new(reads: Vec<Read>, max_depth: usize, max_record_bytes: usize) -> Self {
        let (mut width, mut columns, mut leaves) = (reads.len(), Vec::new(), Vec::new());
        for (cell, read) in reads.into_iter().enumerate() {
            if read.is_kept {
                let takes_missing = read.nullable && !read.has_default;
                columns.push(Constraints { takes_null: read.nullable, takes_missing });
            }
            if let Some(path) = read.path.filter(|path| (1..=MOST_DEPTH).contains(&path.len())) {
                let takes_objects = read.takes_objects;
                leaves.push((path, Member { name: String::new(), cell, to: read.to, takes_objects }));
            }
        }
        let root = tree(leaves, &mut width);
        let constrained = (0..columns.len()).filter(|&at| !columns[at].takes_missing).collect();
        let max_depth = max_depth.min(MOST_DEPTH);
        Self { root, width, columns, constrained, writers: Vec::new(), max_depth, max_record_bytes }
    }

    /// Read the payloads that start with `prefix`: as Avro of this schema, or without one as JSON.
    pub fn add_writer(&mut self, prefix: &[u8], schema: Option<&Schema>) {
        if self.writers.len() == MOST_WRITERS {
            self.writers.remove(0);
        }
        let plan = schema.map(|schema| Plan::new(schema, &self.root));
        self.writers.push(Writer { prefix: prefix.to_vec(), plan });
    }

    pub fn has_writer(&self, prefix: &[u8]) -> bool {
        self.writers.iter().any(|writer| writer.prefix == prefix)
    }

    pub fn encode<O: Output>(&self, payloads: &[&[u8]], output: &mut O) -> Vec<Doubt> {
        let (mut row, mut doubts, mut room) = (Row::new(O::TARGET), Vec::new(), MOST_BYTES);
        let bytes: usize = payloads.iter().map(|payload| payload.len()).sum();
        output.reserve(payloads.len().min(MOST_PAYLOADS), bytes.min(MOST_BYTES));
        for (index, payload) in payloads.iter().enumerate() {
            if index < MOST_PAYLOADS && payload.len() <= room && self.read(payload, &mut row).is_some() {
                room -= payload.len();
                output.push(&row);
            } else {
                doubts.push((index, output.position()));
            }
        }
        doubts
    }

    fn read<'a>(&'a self, payload: &'a [u8], row: &mut Row<'a>) -> Option<()> {
        require((1..=self.max_record_bytes).contains(&payload.len()))?;
        let is_its = |writer: &&Writer| writer.prefix.is_empty() || payload.starts_with(&writer.prefix);
        let writer = self.writers.iter().rev().find(is_its)?;
        let body = &payload[writer.prefix.len()..];
        row.reset(self.width, body.len());
        match &writer.plan {
            Some(plan) => avro::read(body, plan, self.max_depth, row)?,
            None => json::read(body, &self.root, self.max_depth, row)?,
        }
        let cells = &row.cells[..self.columns.len()];
        require(cells.iter().any(|cell| !matches!(cell, Cell::Missing)))?;
        require(self.constrained.iter().all(|&at| match cells[at] {
            Cell::Missing => false,
            Cell::Null => self.columns[at].takes_null,
            _ => true,
        }))
    }
}
