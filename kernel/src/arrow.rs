//! Rows as the buffers of Arrow's columnar format. Integers and floats have 64 bits, and offsets 32.

use crate::columns::{Kind, Type};
use crate::encoder::Output;
use crate::row::{Cell, Row, Target};

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Null,
    Bits,
    Bytes4,
    Bytes8,
    Bytes16,
    Variable,
    /// Also a map, which has two children: its keys and its values.
    List,
    Struct,
}

#[derive(Clone)]
pub struct Array {
    layout: Layout,
    pub length: usize,
    /// It ends with the last null, until `buffers` fills it up.
    validity: Vec<u8>,
    offsets: Vec<u8>,
    values: Vec<u8>,
    pub children: Vec<Array>,
}

impl Array {
    fn of(layout: Layout, children: Vec<Array>) -> Self {
        let offsets = if matches!(layout, Layout::Variable | Layout::List) { vec![0; 4] } else { Vec::new() };
        Self { layout, length: 0, validity: Vec::new(), offsets, values: Vec::new(), children }
    }

    fn new(to: &Type) -> Self {
        let plain = |layout| Self::of(layout, Vec::new());
        match to {
            Type::Scalar(to) => plain(match to.kind {
                Kind::Null => Layout::Null,
                Kind::Boolean => Layout::Bits,
                Kind::Date => Layout::Bytes4,
                Kind::Decimal => Layout::Bytes16,
                Kind::Uuid if !to.as_text => Layout::Bytes16,
                Kind::Text | Kind::Bytes | Kind::Json | Kind::Uuid => Layout::Variable,
                _ => Layout::Bytes8,
            }),
            Type::List(item) => Self::of(Layout::List, vec![Self::new(item)]),
            Type::Map(item) => Self::of(Layout::List, vec![plain(Layout::Variable), Self::new(item)]),
            Type::Struct(object) => {
                Self::of(Layout::Struct, object.members.iter().map(|member| Self::new(&member.to)).collect())
            }
            Type::Parts(_) | Type::Ignored => plain(Layout::Null),
        }
    }

    /// In Arrow's order. There is no validity without nulls, and no buffer at all for a column of no type.
    pub fn buffers(&mut self) -> Vec<Option<&[u8]>> {
        if !self.validity.is_empty() {
            self.validity.resize(self.length.div_ceil(8), u8::MAX);
        }
        let validity = Some(&self.validity[..]).filter(|bits| !bits.is_empty());
        match self.layout {
            Layout::Null => vec![],
            Layout::Struct => vec![validity],
            Layout::List => vec![validity, Some(&self.offsets)],
            Layout::Variable => vec![validity, Some(&self.offsets), Some(&self.values)],
            _ => vec![validity, Some(&self.values)],
        }
    }

    #[inline(always)]
    fn push(&mut self, cell: Cell, row: &Row) {
        match (self.layout, cell) {
            (Layout::Bytes8, Cell::Integer(value)) => self.values.extend_from_slice(&value.to_ne_bytes()),
            (Layout::Bytes8, Cell::Float(value)) => self.values.extend_from_slice(&value.to_ne_bytes()),
            (Layout::Variable, Cell::Borrowed(_) | Cell::Made(..)) => {
                self.values.extend_from_slice(row.bytes(cell));
                self.end_at(self.values.len());
            }
            _ => self.push_other(cell, row),
        }
        self.length += 1;
    }

    fn push_other(&mut self, cell: Cell, row: &Row) {
        let (byte, bit) = (self.length / 8, self.length % 8);
        if matches!(cell, Cell::Missing | Cell::Null) {
            self.validity.resize(byte + 1, u8::MAX);
            self.validity[byte] &= !(1 << bit);
        }
        match (self.layout, cell) {
            (Layout::Null, _) => {}
            (Layout::Bits, _) => {
                self.values.resize(byte + 1, 0);
                self.values[byte] |= u8::from(matches!(cell, Cell::Boolean(true))) << bit;
            }
            (Layout::Bytes4, Cell::Integer(days)) => {
                self.values.extend_from_slice(&(days as i32).to_ne_bytes())
            }
            (Layout::Bytes16, Cell::Made(..)) => self.values.extend_from_slice(row.bytes(cell)),
            (Layout::Bytes4, _) => self.values.extend_from_slice(&[0; 4]),
            (Layout::Bytes8, _) => self.values.extend_from_slice(&[0; 8]),
            (Layout::Bytes16, _) => self.values.extend_from_slice(&[0; 16]),
            (Layout::Variable, _) => self.end_at(self.values.len()),
            (Layout::Struct, Cell::Struct(first)) => push_all(&mut self.children, first, row),
            (Layout::Struct, _) => self.children.iter_mut().for_each(|child| child.push(Cell::Null, row)),
            (Layout::List, mut link) => {
                while let Cell::Link(next @ 1..) = link {
                    push_all(&mut self.children, next + 1, row);
                    link = row.cells[next];
                }
                self.end_at(self.children[0].length);
            }
        }
    }

    #[inline(always)]
    fn end_at(&mut self, offset: usize) {
        self.offsets.extend_from_slice(&(offset as i32).to_ne_bytes());
    }
}

fn push_all(arrays: &mut [Array], first: usize, row: &Row) {
    for (array, &cell) in arrays.iter_mut().zip(&row.cells[first..]) {
        array.push(cell, row);
    }
}

#[derive(Clone)]
pub struct Arrays {
    pub columns: Vec<Array>,
}

impl Arrays {
    pub fn new<'t>(types: impl Iterator<Item = &'t Type>) -> Self {
        Self { columns: types.map(Array::new).collect() }
    }
}

impl Output for Arrays {
    const TARGET: Target = Target::Arrow;

    fn reserve(&mut self, rows: usize, payload_bytes: usize) {
        let variable = self.columns.iter().filter(|array| array.layout == Layout::Variable).count();
        for array in &mut self.columns {
            match array.layout {
                Layout::Bytes8 => array.values.reserve(8 * rows),
                Layout::List => array.offsets.reserve(4 * rows),
                Layout::Variable => {
                    array.offsets.reserve(4 * rows);
                    array.values.reserve(payload_bytes / variable);
                }
                _ => {}
            }
        }
    }

    fn position(&self) -> usize {
        self.columns.first().map_or(0, |array| array.length)
    }

    fn push(&mut self, row: &Row) {
        push_all(&mut self.columns, 0, row);
    }
}
