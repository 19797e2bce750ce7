//! Rows in PostgreSQL's binary COPY format, without its header and trailer.

use crate::columns::{Kind, Scalar, Type};
use crate::encoder::Output;
use crate::row::{Cell, Row, Target};
use crate::times::DAY_US;

/// PostgreSQL counts from the year 2000.
const DAYS_TO_2000: i64 = 10_957;
const JSONB_VERSION: u8 = 1;

#[derive(Clone)]
pub struct CopyRows {
    columns: Vec<Scalar>,
    pub data: Vec<u8>,
}

impl CopyRows {
    pub fn new<'t>(types: impl Iterator<Item = &'t Type>) -> Option<Self> {
        let scalar = |to: &Type| if let Type::Scalar(to) = to { Some(*to) } else { None };
        Some(Self { columns: types.map(scalar).collect::<Option<_>>()?, data: Vec::new() })
    }
}

/// A field with its length, in one write.
#[inline(always)]
fn put<const N: usize>(out: &mut Vec<u8>, value: [u8; N]) {
    let mut field = [0, 0, 0, N as u8, 0, 0, 0, 0, 0, 0, 0, 0];
    field[4..4 + N].copy_from_slice(&value);
    out.extend_from_slice(&field[..4 + N]);
}

impl Output for CopyRows {
    const TARGET: Target = Target::Copy;

    fn reserve(&mut self, rows: usize, payload_bytes: usize) {
        self.data.reserve(payload_bytes + rows * self.columns.len() * 8);
    }

    fn position(&self) -> usize {
        self.data.len()
    }

    fn push(&mut self, row: &Row) {
        let out = &mut self.data;
        out.extend_from_slice(&(self.columns.len() as u16).to_be_bytes());
        for (to, &cell) in self.columns.iter().zip(&row.cells) {
            match cell {
                Cell::Integer(value) => match (to.kind, to.bits) {
                    (Kind::Integer, 64) | (Kind::Time, _) => put(out, value.to_be_bytes()),
                    (Kind::Integer, 32) => put(out, (value as i32).to_be_bytes()),
                    (Kind::Integer, _) => put(out, (value as i16).to_be_bytes()),
                    (Kind::Date, _) => put(out, ((value - DAYS_TO_2000) as i32).to_be_bytes()),
                    _ => put(out, (value - DAYS_TO_2000 * DAY_US).to_be_bytes()),
                },
                Cell::Float(value) if to.bits == 32 => put(out, (value as f32).to_be_bytes()),
                Cell::Float(value) => put(out, value.to_be_bytes()),
                Cell::Boolean(value) => put(out, [u8::from(value)]),
                Cell::Borrowed(_) | Cell::Made(..) => {
                    let (bytes, is_jsonb) = (row.bytes(cell), to.kind == Kind::Json && !to.as_text);
                    out.extend_from_slice(&(bytes.len() as u32 + u32::from(is_jsonb)).to_be_bytes());
                    if is_jsonb {
                        out.push(JSONB_VERSION);
                    }
                    out.extend_from_slice(bytes);
                }
                _ => out.extend_from_slice(&(-1i32).to_be_bytes()),
            }
        }
    }
}
