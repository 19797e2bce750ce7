//! One Avro record to a row, by a plan that is made once for each writer's schema.

use std::io::Write;

use crate::columns::{Kind, Object, Scalar, Type};
use crate::json::write_string;
use crate::numbers::Number;
use crate::row::{Cell, Row};
use crate::varint::Cursor;
use crate::{fitting, require, times};

/// Names and symbols take no bytes in the payload, and many in JSON.
const FREE_TEXT_BYTES: usize = 64 << 10;
const TEXT_BYTES_PER_BYTE: usize = 32;
const MOST_TEXT_BYTES: usize = 64 << 20;
const MOST_SCALE: usize = 38;

#[derive(Clone)]
pub enum Schema {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Enum(Vec<String>),
    /// These two have a size if they are fixed.
    Bytes(Option<usize>),
    Decimal {
        size: Option<usize>,
        scale: usize,
    },
    Uuid,
    Date,
    /// A time or a timestamp, with the microseconds in its unit.
    Moment(Kind, i64),
    Record(Vec<(String, Schema)>),
    Union(Vec<Schema>),
    Array(Box<Schema>),
    Map(Box<Schema>),
    Unknown,
}

pub enum Plan {
    Scalar(Schema, Scalar),
    Document(Schema),
    Skip(Schema),
    Union(Vec<Plan>),
    /// Each field with its cell. A struct has a `width`; the fields of any other are cells of the row.
    Record {
        fields: Vec<(usize, Plan)>,
        width: Option<usize>,
    },
    Entries {
        item: Box<Plan>,
        weight: usize,
        has_keys: bool,
    },
    Doubt,
}

impl Plan {
    pub fn new(schema: &Schema, root: &Object) -> Self {
        match schema {
            Schema::Record(fields) => Self::record(fields, root, None),
            _ => Plan::Doubt,
        }
    }

    fn record(fields: &[(String, Schema)], object: &Object, width: Option<usize>) -> Self {
        let plan = |(name, schema): &(String, Schema)| match object.find(name.as_bytes()) {
            Some(index) => {
                let member = &object.members[index];
                Some((member.cell, Self::of(schema, &member.to, member.takes_objects)))
            }
            None => None,
        };
        match fields.iter().map(plan).collect() {
            Some(fields) => Plan::Record { fields, width },
            None => Plan::Doubt,
        }
    }

    fn of(schema: &Schema, to: &Type, takes_objects: bool) -> Self {
        match (schema, to) {
            (Schema::Union(branches), _) => {
                Plan::Union(branches.iter().map(|branch| Self::of(branch, to, takes_objects)).collect())
            }
            (Schema::Record(_) | Schema::Map(_), _) if !takes_objects => Plan::Doubt,
            (Schema::Record(fields), Type::Parts(object)) => Self::record(fields, object, None),
            (_, Type::Parts(_)) => Plan::Doubt,
            (Schema::Null, _) => Plan::Scalar(Schema::Null, Scalar::default()),
            (_, Type::Ignored) => Plan::Skip(schema.clone()),
            (_, Type::Scalar(to)) if to.kind == Kind::Json => Plan::Document(schema.clone()),
            (_, Type::Scalar(to)) => Plan::Scalar(schema.clone(), *to),
            (Schema::Record(fields), Type::Struct(object)) => {
                Self::record(fields, object, Some(object.members.len()))
            }
            (Schema::Array(item), Type::List(to)) | (Schema::Map(item), Type::Map(to)) => Plan::Entries {
                item: Box::new(Self::of(item, to, true)),
                weight: to.weight(),
                has_keys: matches!(schema, Schema::Map(_)),
            },
            _ => Plan::Doubt,
        }
    }
}

/// Fill the row from a payload. `depth` is how many records, arrays and maps may lie one inside the other.
pub fn read<'a>(payload: &'a [u8], plan: &'a Plan, depth: usize, row: &mut Row<'a>) -> Option<()> {
    let most_text_bytes = MOST_TEXT_BYTES.min(FREE_TEXT_BYTES + TEXT_BYTES_PER_BYTE * payload.len());
    let cell = row.grow(1);
    let mut reader = Reader { cursor: Cursor { rest: payload }, most_text_bytes, row };
    reader.value(plan, cell, depth)?;
    require(reader.cursor.rest.is_empty())
}

struct Reader<'a, 'r> {
    cursor: Cursor<'a>,
    most_text_bytes: usize,
    row: &'r mut Row<'a>,
}

impl<'a> Reader<'a, '_> {
    #[inline(always)]
    fn value(&mut self, mut plan: &'a Plan, cell: usize, depth: usize) -> Option<()> {
        while let Plan::Union(branches) = plan {
            plan = branches.get(self.cursor.count()?)?;
        }
        match plan {
            Plan::Scalar(schema, to) => self.row.cells[cell] = self.scalar(schema, to)?,
            _ => self.nested(plan, cell, depth)?,
        }
        Some(())
    }

    fn nested(&mut self, plan: &'a Plan, cell: usize, depth: usize) -> Option<()> {
        let start = self.row.scratch.len();
        self.row.cells[cell] = match plan {
            Plan::Document(schema) => {
                self.write(schema, depth).map(|()| Cell::Made(start, self.row.scratch.len()))?
            }
            Plan::Skip(schema) => {
                self.write(schema, depth)?;
                self.row.scratch.truncate(start);
                Cell::Null
            }
            Plan::Record { fields, width } => {
                self.row.spend(fields.len())?;
                let (first, depth) = (width.map_or(0, |width| self.row.grow(width)), depth.checked_sub(1)?);
                for (at, plan) in fields {
                    self.value(plan, first + at, depth)?;
                }
                Cell::Struct(first)
            }
            Plan::Entries { item, weight, has_keys } => {
                let (mut last, depth) = (cell, depth.checked_sub(1)?);
                self.row.cells[cell] = Cell::Link(0);
                return self.entries(*has_keys, *weight, |reader, key| {
                    let cells = 1 + usize::from(key.is_some());
                    last = reader.row.link(last, cells);
                    reader.row.cells[last + 1] = key.map_or(Cell::Missing, Cell::Borrowed);
                    reader.value(item, last + cells, depth)
                });
            }
            _ => return None,
        };
        Some(())
    }

    /// Call `read` for each item of an array, or with each key of a map.
    fn entries(
        &mut self,
        has_keys: bool,
        weight: usize,
        mut read: impl FnMut(&mut Self, Option<&'a [u8]>) -> Option<()>,
    ) -> Option<()> {
        let names = self.row.names.len();
        loop {
            let count = self.cursor.zigzag()?;
            if count == 0 {
                return self.row.close_names(names);
            }
            let size = if count < 0 { Some(self.cursor.count()?) } else { None };
            let before = self.cursor.rest.len();
            for _ in 0..count.unsigned_abs() {
                self.row.spend(weight)?;
                let key = if has_keys { Some(self.string()?) } else { None };
                if let Some(key) = key {
                    self.row.note_name(Cell::Borrowed(key))?;
                }
                read(self, key)?;
            }
            require(size.is_none_or(|size| before - self.cursor.rest.len() == size))?;
        }
    }

    #[inline(always)]
    fn scalar(&mut self, schema: &'a Schema, to: &Scalar) -> Option<Cell<'a>> {
        match schema {
            Schema::Null => Some(Cell::Null),
            Schema::Boolean => to.boolean(self.boolean()?, self.row),
            Schema::Int => to.integer(self.int()?, self.row),
            Schema::Long => to.integer(self.cursor.zigzag()?, self.row),
            Schema::Float | Schema::Double => to.double(self.float(schema)?),
            Schema::String => to.text(Cell::Borrowed(self.string()?), self.row),
            Schema::Enum(symbols) => {
                let symbol = self.symbol(symbols)?;
                self.most_text_bytes = self.most_text_bytes.checked_sub(symbol.len())?;
                to.text(Cell::Borrowed(symbol), self.row)
            }
            Schema::Bytes(size) if to.kind == Kind::Bytes => self.bytes(*size).map(Cell::Borrowed),
            Schema::Decimal { size, scale } if to.kind == Kind::Decimal => {
                to.number(Number::filling(self.decimal(*size, *scale)?.as_bytes())?, self.row)
            }
            Schema::Uuid if matches!(to.kind, Kind::Uuid | Kind::Text) => {
                let text = self.uuid()?;
                to.text(self.row.copy(&text)?, self.row)
            }
            Schema::Date if to.kind == Kind::Date => to.days(self.int()?),
            Schema::Moment(kind, unit_us) if *kind == to.kind => {
                let us = self.cursor.zigzag()?.checked_mul(*unit_us)?;
                require(*kind != Kind::Time || (0..times::DAY_US).contains(&us))?;
                to.moment((us, true))
            }
            _ => None,
        }
    }

    /// Write a value into the scratch, as the JSON that Python makes of it.
    fn write(&mut self, schema: &'a Schema, depth: usize) -> Option<()> {
        require(self.row.scratch.len() <= self.most_text_bytes)?;
        match schema {
            Schema::Null => self.put(b"null"),
            Schema::Boolean => {
                self.boolean().map(|value| self.put(if value { b"true" } else { b"false" }))?
            }
            Schema::Int => self.int().and_then(|value| write!(self.row.scratch, "{value}").ok())?,
            Schema::Long => write!(self.row.scratch, "{}", self.cursor.zigzag()?).ok()?,
            Schema::Float | Schema::Double => {
                let value = self.float(schema).filter(|value| value.is_finite())?;
                self.put(ryu::Buffer::new().format_finite(value).as_bytes());
            }
            Schema::String => write_string(self.string()?, &mut self.row.scratch),
            Schema::Enum(symbols) => write_string(self.symbol(symbols)?, &mut self.row.scratch),
            Schema::Uuid => write_string(&self.uuid()?, &mut self.row.scratch),
            Schema::Decimal { size, scale } => {
                let text = self.decimal(*size, *scale)?;
                // Python writes a smaller one with an exponent.
                require(*scale <= 6 || !text.trim_start_matches('-').starts_with("0.000000"))?;
                self.put(text.as_bytes());
            }
            Schema::Date | Schema::Moment(..) => self.write_moment(schema)?,
            Schema::Union(branches) => {
                let branch = branches.get(self.cursor.count()?)?;
                self.write(branch, depth)?;
            }
            Schema::Record(fields) => {
                let depth = depth.checked_sub(1)?;
                self.row.spend(fields.len())?;
                self.put(b"{");
                for (name, schema) in fields {
                    self.write_entry(Some(name.as_bytes()), schema, depth)?;
                }
                self.close(b'}');
            }
            Schema::Array(item) | Schema::Map(item) => {
                let (has_keys, depth) = (matches!(schema, Schema::Map(_)), depth.checked_sub(1)?);
                self.put(if has_keys { b"{" } else { b"[" });
                self.entries(has_keys, 1, |reader, key| reader.write_entry(key, item, depth))?;
                self.close(if has_keys { b'}' } else { b']' });
            }
            Schema::Bytes(_) | Schema::Unknown => return None,
        }
        Some(())
    }

    fn write_entry(&mut self, name: Option<&[u8]>, schema: &'a Schema, depth: usize) -> Option<()> {
        if let Some(name) = name {
            require(!name.contains(&0))?;
            write_string(name, &mut self.row.scratch);
            self.put(b":");
        }
        self.write(schema, depth).map(|()| self.put(b","))
    }

    fn write_moment(&mut self, schema: &Schema) -> Option<()> {
        let (count, out) = (self.cursor.zigzag()?, &mut self.row.scratch);
        out.push(b'"');
        match *schema {
            Schema::Moment(Kind::Time, unit_us) => times::write_time(count.checked_mul(unit_us)?, out)?,
            Schema::Moment(_, unit_us) => times::write_timestamp(count.checked_mul(unit_us)?, out)?,
            _ => times::write_date(count, out)?,
        }
        self.put(if matches!(schema, Schema::Moment(Kind::Timestamp, _)) { b"Z\"" } else { b"\"" });
        Some(())
    }

    fn put(&mut self, text: &[u8]) {
        self.row.scratch.extend_from_slice(text);
    }

    /// The bracket takes the place of the last entry's comma.
    fn close(&mut self, bracket: u8) {
        match self.row.scratch.last_mut() {
            Some(last @ b',') => *last = bracket,
            _ => self.row.scratch.push(bracket),
        }
    }

    fn boolean(&mut self) -> Option<bool> {
        let [byte] = self.cursor.array()?;
        (byte <= 1).then_some(byte == 1)
    }

    #[inline]
    fn int(&mut self) -> Option<i64> {
        i32::try_from(self.cursor.zigzag()?).ok().map(i64::from)
    }

    fn float(&mut self, schema: &Schema) -> Option<f64> {
        match schema {
            Schema::Float => self.cursor.array().map(f32::from_le_bytes).map(f64::from),
            _ => self.cursor.array().map(f64::from_le_bytes),
        }
    }

    #[inline]
    fn string(&mut self) -> Option<&'a [u8]> {
        let text = self.cursor.sized()?;
        let is_short_ascii = text.len() <= 32 && text.iter().all(|byte| (1..0x80).contains(byte));
        (is_short_ascii || (simdutf8::basic::from_utf8(text).is_ok() && !text.contains(&0))).then_some(text)
    }

    fn symbol(&mut self, symbols: &'a [String]) -> Option<&'a [u8]> {
        symbols.get(self.cursor.count()?).map(String::as_bytes).filter(|symbol| !symbol.contains(&0))
    }

    fn bytes(&mut self, size: Option<usize>) -> Option<&'a [u8]> {
        match size {
            Some(size) => self.cursor.take(size),
            None => self.cursor.sized(),
        }
    }

    fn uuid(&mut self) -> Option<[u8; 36]> {
        let text: [u8; 36] = self.cursor.sized()?.try_into().ok()?;
        fitting::uuid(&text).map(|_| text.map(|byte| byte.to_ascii_lowercase()))
    }

    fn decimal(&mut self, size: Option<usize>, scale: usize) -> Option<String> {
        let bytes = self.bytes(size).filter(|bytes| bytes.len() <= 16 && scale <= MOST_SCALE)?;
        let sign = -i128::from(*bytes.first()? >> 7);
        let unscaled = bytes.iter().fold(sign, |sum, &byte| sum << 8 | i128::from(byte));
        let minus = if unscaled < 0 { "-" } else { "" };
        let mut text = format!("{minus}{:01$}", unscaled.unsigned_abs(), scale + 1);
        if scale > 0 {
            text.insert(text.len() - scale, '.');
        }
        Some(text)
    }
}
