//! Numbers as they were written, and what holds them unchanged.

use crate::columns::Scalar;
use crate::require;

pub const ONES: u64 = u64::MAX / 255;
const MOST_DIGITS: usize = 100;
const MOST_EXPONENT_DIGITS: usize = 3;
/// A double tells any two numbers of this many digits apart, and a single any two of that many.
const DOUBLE_DIGITS: usize = 15;
const SINGLE_DIGITS: usize = 6;

/// In JSON's grammar.
#[derive(Clone, Copy)]
pub struct Number<'a> {
    pub text: &'a [u8],
    pub is_negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    has_exponent: bool,
}

#[inline]
pub fn leading_digits(text: &[u8]) -> &[u8] {
    &text[..text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len())]
}

/// The integer of up to seven digits that `text` starts with, and its length. No branch depends on the digits.
#[inline(always)]
pub fn short_integer(text: &[u8]) -> Option<(i64, usize)> {
    let sign = usize::from(*text.first()? == b'-');
    let word = u64::from_le_bytes(*text[sign..].first_chunk()?);
    let digits = word ^ (ONES * u64::from(b'0'));
    // The lowest bit that is set is in the first byte that is no digit.
    let count = ((digits.wrapping_add(ONES * 0x76) | digits) & (ONES * 0x80)).trailing_zeros() / 8;
    require((1..8).contains(&count))?;
    let next = (word >> (8 * count)) as u8;
    let has_leading_zero = (digits as u8 == 0) & (count as usize + sign > 1);
    require(!(has_leading_zero | (next == b'.') | (next | 0x20 == b'e')))?;
    // Neighbours are joined into numbers of two digits, then four, then eight.
    let ones = digits << (64 - 8 * count);
    let twos = (ones * 10 + (ones >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos * 100 + (twos >> 16)) & 0x0000_ffff_0000_ffff;
    let size = i64::from((fours * 10_000 + (fours >> 32)) as u32);
    Some((if sign == 1 { -size } else { size }, sign + count as usize))
}

impl<'a> Number<'a> {
    /// The number that `text` starts with. The integer -0 is doubted, since Python drops its sign.
    #[inline]
    pub fn starting(text: &'a [u8]) -> Option<Self> {
        let is_negative = *text.first()? == b'-';
        let whole = leading_digits(&text[usize::from(is_negative)..]);
        require(matches!(whole, [_] | [b'1'..=b'9', ..]))?;
        let (mut end, mut fraction) = (usize::from(is_negative) + whole.len(), &text[..0]);
        if text.get(end) == Some(&b'.') {
            fraction = leading_digits(&text[end + 1..]);
            require(!fraction.is_empty())?;
            end += 1 + fraction.len();
        }
        let has_exponent = matches!(text.get(end), Some(b'e' | b'E'));
        if has_exponent {
            end += 1 + usize::from(matches!(text.get(end + 1), Some(b'+' | b'-')));
            let digits = leading_digits(&text[end..]).len();
            require((1..=MOST_EXPONENT_DIGITS).contains(&digits))?;
            end += digits;
        }
        require(end <= MOST_DIGITS && &text[..end] != b"-0")?;
        Some(Self { text: &text[..end], is_negative, whole, fraction, has_exponent })
    }

    pub fn filling(text: &'a [u8]) -> Option<Self> {
        Self::starting(text).filter(|number| number.text.len() == text.len())
    }

    #[inline]
    pub fn is_integer(&self) -> bool {
        self.fraction.is_empty() && !self.has_exponent
    }

    #[inline]
    pub fn integer(&self) -> Option<i64> {
        require(self.is_integer() && self.whole.len() <= 19)?;
        let size = self.whole.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
        if self.is_negative { 0i64.checked_sub_unsigned(size) } else { size.try_into().ok() }
    }

    /// The number times ten to the `scale`, cut toward zero, and whether that is exact.
    pub fn scaled(&self, scale: usize) -> Option<(i128, bool)> {
        require(!self.has_exponent)?;
        let (kept, cut) = self.fraction.split_at(scale.min(self.fraction.len()));
        let add = |sum: i128, digit: &u8| sum.checked_mul(10)?.checked_add(i128::from(digit - b'0'));
        let size = self.whole.iter().chain(kept).try_fold(0, add)?;
        let size = size.checked_mul(10i128.checked_pow((scale - kept.len()).try_into().ok()?)?)?;
        Some((if self.is_negative { -size } else { size }, cut.iter().all(|&digit| digit == b'0')))
    }

    /// From the first that is not zero.
    fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole.iter().chain(self.fraction).copied().skip_while(|&digit| digit == b'0')
    }

    fn has_the_digits_of(&self, text: &str) -> bool {
        let Some(other) = Number::filling(text.as_bytes()) else { return false };
        let (mut own, mut others) = (self.digits(), other.digits());
        loop {
            match (own.next(), others.next()) {
                (None, None) => return true,
                (one, another) if one.unwrap_or(b'0') != another.unwrap_or(b'0') => return false,
                _ => {}
            }
        }
    }

    /// The double that it spells, as `as_double` has it. Not for an integer.
    pub fn double(&self, to: &Scalar) -> Option<f64> {
        let double: f64 = std::str::from_utf8(self.text).ok()?.parse().ok()?;
        let digits = self.digits().count();
        require(double.is_normal() || digits == 0)?;
        require(
            digits <= DOUBLE_DIGITS
                || self.has_the_digits_of(ryu::Buffer::new().format_finite(double))
                || (!to.shortest_only && self.has_the_digits_of(&format!("{double:.*e}", digits - 1))),
        )?;
        let is_short = digits <= SINGLE_DIGITS && (double as f32).is_normal();
        require(to.bits == 64 || is_short || is_single(double))?;
        Some(double)
    }

    /// Doubt it unless a decimal column holds it.
    pub fn require_decimal(&self, to: &Scalar) -> Option<()> {
        require(!self.has_exponent && (!self.is_negative || self.digits().next().is_some()))?;
        let Some(length) = to.length else { return Some(()) };
        let scale = to.scale?;
        let whole = if self.whole == b"0" { 0 } else { self.whole.len() };
        require(whole + scale <= length && self.fraction.iter().skip(scale).all(|&digit| digit == b'0'))
    }

    /// As PostgreSQL's `numeric`: digits of base 10,000. The server strips the zeros at either end.
    pub fn write_numeric(&self, out: &mut Vec<u8>) {
        let (before, after) = (self.whole.len().div_ceil(4), self.fraction.len().div_ceil(4));
        let sign = if self.is_negative { 0x4000 } else { 0 };
        for word in [before + after, before - 1, sign, self.fraction.len()] {
            out.extend_from_slice(&(word as u16).to_be_bytes());
        }
        let zeros = std::iter::repeat_n(&b'0', 4 * before - self.whole.len());
        let mut digits = zeros.chain(self.whole).chain(self.fraction);
        for _ in 0..before + after {
            let word = (0..4).fold(0, |sum, _| sum * 10 + u16::from(digits.next().unwrap_or(&b'0') - b'0'));
            out.extend_from_slice(&word.to_be_bytes());
        }
    }
}

/// Whether a 32-bit float holds `double`, or prints as it.
pub fn is_single(double: f64) -> bool {
    let single = double as f32;
    let near = |digits| format!("{:.digits$e}", f64::from(single)).parse::<f64>().ok();
    f64::from(single) == double
        || (single.abs() < 1e38
            && (0..9).filter_map(near).find(|&near| near as f32 == single) == Some(double))
}
