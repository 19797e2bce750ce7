//! A plain value as a column holds it: the commonest cases of `fitting.py` and `conversions.py`.

use base64::Engine;

use crate::columns::{Kind, Scalar, Source};
use crate::numbers::{Number, is_single};
use crate::require;
use crate::row::{Cell, Row, Target};
use crate::times::{self, DAY_US, DAYS, Moment};

impl Scalar {
    #[inline]
    pub fn boolean<'a>(&self, value: bool, row: &mut Row<'a>) -> Option<Cell<'a>> {
        match (self.kind, self.source) {
            (Kind::Boolean, _) => Some(Cell::Boolean(value)),
            (Kind::Text, Source::Number) => {
                self.text(Cell::Borrowed(if value { b"true" } else { b"false" }), row)
            }
            _ => None,
        }
    }

    /// For a column of integers.
    #[inline(always)]
    pub fn fitting_integer<'a>(&self, value: i64) -> Option<Cell<'a>> {
        matches!(value >> (self.bits - 1), 0 | -1).then_some(Cell::Integer(value))
    }

    #[inline]
    pub fn integer<'a>(&self, value: i64, row: &mut Row<'a>) -> Option<Cell<'a>> {
        match self.kind {
            Kind::Integer => self.fitting_integer(value),
            Kind::Float => {
                let most = if self.bits == 64 { 1 << 53 } else { 1 << 24 };
                (value.unsigned_abs() <= most).then_some(Cell::Float(value as f64))
            }
            Kind::Timestamp | Kind::LocalTimestamp => match self.source {
                Source::Epoch(digits @ ..=6) => {
                    self.moment((value.checked_mul(10i64.pow(6 - digits))?, true))
                }
                Source::Epoch(9) => self.moment((value.div_euclid(1000), value % 1000 == 0)),
                _ => None,
            },
            Kind::Date if matches!(self.source, Source::Epoch(_)) => self.days(value),
            Kind::Decimal | Kind::Text => self.written(Number::filling(value.to_string().as_bytes())?, row),
            _ => None,
        }
    }

    #[inline]
    pub fn number<'a>(&self, number: Number, row: &mut Row<'a>) -> Option<Cell<'a>> {
        match self.kind {
            Kind::Decimal | Kind::Text => self.written(number, row),
            _ if number.is_integer() => self.integer(number.integer()?, row),
            Kind::Float => number.double(self).map(Cell::Float),
            Kind::Timestamp if !number.is_negative => {
                let Source::Epoch(digits @ ..=6) = self.source else { return None };
                let (us, is_exact) = number.scaled(6 - digits as usize)?;
                self.moment((us.try_into().ok()?, is_exact))
            }
            _ => None,
        }
    }

    /// For the columns that keep a number's digits.
    fn written<'a>(&self, number: Number, row: &mut Row<'a>) -> Option<Cell<'a>> {
        if self.kind == Kind::Text {
            require(self.source == Source::Number && number.is_integer())?;
            require(self.length.is_none_or(|most| number.text.len() <= most))?;
            return row.copy(number.text);
        }
        number.require_decimal(self)?;
        match row.target {
            Target::Arrow => row.copy(&number.scaled(self.scale?)?.0.to_ne_bytes()),
            Target::Copy => row.make(|out| {
                number.write_numeric(out);
                Some(())
            }),
        }
    }

    pub fn double<'a>(&self, value: f64) -> Option<Cell<'a>> {
        require(self.kind == Kind::Float && !value.is_nan() && (self.bits == 64 || is_single(value)))?;
        Some(Cell::Float(value))
    }

    /// The cell holds UTF-8 with no NUL.
    #[inline]
    pub fn text<'a>(&self, cell: Cell<'a>, row: &mut Row<'a>) -> Option<Cell<'a>> {
        if self.kind != Kind::Text {
            return self.parsed(cell, row);
        }
        let characters = || row.bytes(cell).iter().filter(|&&byte| byte & 0xc0 != 0x80).count();
        self.length.is_none_or(|most| characters() <= most).then_some(cell)
    }

    fn parsed<'a>(&self, cell: Cell<'a>, row: &mut Row<'a>) -> Option<Cell<'a>> {
        let text = row.bytes(cell);
        let parsed = match (self.kind, self.source) {
            (Kind::Timestamp, _) => times::timestamp(text, true).and_then(|moment| self.moment(moment)),
            (Kind::LocalTimestamp, _) => self.moment(times::timestamp(text, false)?),
            (Kind::Time, _) => self.moment(times::time(text)?),
            (Kind::Date, _) => times::date(text).map(Cell::Integer),
            (Kind::Uuid, _) => {
                let bytes = uuid(text)?;
                if self.as_text { Some(cell) } else { row.copy(&bytes) }
            }
            (Kind::Boolean, Source::Text) => {
                let is_true = text.eq_ignore_ascii_case(b"true");
                (is_true || text.eq_ignore_ascii_case(b"false")).then_some(Cell::Boolean(is_true))
            }
            (Kind::Bytes, Source::Base64) => {
                let bytes = base64::prelude::BASE64_STANDARD.decode(text).ok()?;
                row.copy(&bytes)
            }
            _ => None,
        };
        match (parsed, cell, self.source) {
            (None, Cell::Borrowed(text), Source::Text | Source::Epoch(_)) => {
                self.number(Number::filling(text)?, row)
            }
            _ => parsed,
        }
    }

    /// For a column of timestamps or times.
    pub fn moment<'a>(&self, (us, is_exact): Moment) -> Option<Cell<'a>> {
        require(DAYS.contains(&us.div_euclid(DAY_US)))?;
        let finer = match self.scale {
            Some(scale @ ..6) => us.rem_euclid(10i64.pow(6 - scale as u32)),
            _ => 0,
        };
        (self.truncated || (is_exact && finer == 0)).then_some(Cell::Integer(us - finer))
    }

    pub fn days<'a>(&self, days: i64) -> Option<Cell<'a>> {
        DAYS.contains(&days).then_some(Cell::Integer(days))
    }
}

/// Only in its usual form, with four hyphens.
pub fn uuid(text: &[u8]) -> Option<[u8; 16]> {
    require(text.len() == 36)?;
    let mut number = 0u128;
    for (at, &byte) in text.iter().enumerate() {
        match at {
            8 | 13 | 18 | 23 => require(byte == b'-')?,
            _ => number = number << 4 | u128::from(char::from(byte).to_digit(16)?),
        }
    }
    Some(number.to_be_bytes())
}
