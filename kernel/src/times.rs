//! Dates and times in the commonest forms of RFC 3339, as counts since 1970.

use std::io::Write;
use std::ops::RangeInclusive;

use crate::numbers::leading_digits;
use crate::require;

pub const DAY_US: i64 = 86_400 * SECOND_US;
const SECOND_US: i64 = 1_000_000;
/// The years 1 to 9999, which are all that Python has.
pub const DAYS: RangeInclusive<i64> = -719_162..=2_932_896;
/// From 0000-03-01, where the calendar's cycle of 400 years starts.
const DAYS_TO_1970: i64 = 719_468;
const CYCLE_DAYS: i64 = 146_097;

/// Microseconds, and whether no finer digit was left out.
pub type Moment = (i64, bool);

#[inline]
fn two(tens: u8, ones: u8) -> Option<i64> {
    require(tens.is_ascii_digit() && ones.is_ascii_digit())?;
    Some(i64::from((tens - b'0') * 10 + ones - b'0'))
}

pub fn date(text: &[u8]) -> Option<i64> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text else { return None };
    let (year, month, day) = (two(y1, y2)? * 100 + two(y3, y4)?, two(m1, m2)?, two(d1, d2)?);
    let last = match month {
        2 => 28 + i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    };
    require(year > 0 && (1..=12).contains(&month) && (1..=last).contains(&day))?;
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    Some(year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 1 - DAYS_TO_1970)
}

/// The time of day that `text` starts with, and what follows it.
fn clock(text: &[u8]) -> Option<(Moment, &[u8])> {
    let &[h1, h2, b':', m1, m2, b':', s1, s2, ref rest @ ..] = text else { return None };
    let (hour, minute, second) = (two(h1, h2)?, two(m1, m2)?, two(s1, s2)?);
    require(hour < 24 && minute < 60 && second < 60)?;
    let whole = ((hour * 60 + minute) * 60 + second) * SECOND_US;
    let [b'.', rest @ ..] = rest else { return Some(((whole, true), rest)) };
    let digits = leading_digits(rest);
    require((1..=9).contains(&digits.len()))?;
    let fraction = (0..6).fold(0, |sum, at| sum * 10 + i64::from(digits.get(at).unwrap_or(&b'0') - b'0'));
    Some(((whole + fraction, digits.iter().skip(6).all(|&digit| digit == b'0')), &rest[digits.len()..]))
}

pub fn time(text: &[u8]) -> Option<Moment> {
    clock(text).and_then(|(moment, rest)| rest.is_empty().then_some(moment))
}

pub fn timestamp(text: &[u8], has_zone: bool) -> Option<Moment> {
    let (day, [b'T' | b' ', rest @ ..]) = text.split_at_checked(10)? else { return None };
    let ((time, is_exact), zone) = clock(rest)?;
    let ahead_minutes = match (has_zone, zone) {
        (false, []) | (true, [b'Z']) => 0,
        (true, &[sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] | &[sign @ (b'+' | b'-'), h1, h2, m1, m2]) => {
            let (hours, minutes) = (two(h1, h2)?, two(m1, m2)?);
            require(hours < 24 && minutes < 60)?;
            (hours * 60 + minutes) * if sign == b'+' { 1 } else { -1 }
        }
        _ => return None,
    };
    Some((date(day)? * DAY_US + time - ahead_minutes * 60 * SECOND_US, is_exact))
}

pub fn write_date(days: i64, out: &mut Vec<u8>) -> Option<()> {
    require(DAYS.contains(&days))?;
    let (cycle, day) = ((days + DAYS_TO_1970) / CYCLE_DAYS, (days + DAYS_TO_1970) % CYCLE_DAYS);
    let year = (day - day / 1460 + day / 36_524 - day / (CYCLE_DAYS - 1)) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let (day, year) = (day - (153 * month + 2) / 5 + 1, cycle * 400 + year + i64::from(month >= 10));
    write!(out, "{year:04}-{:02}-{day:02}", (month + 2) % 12 + 1).ok()
}

pub fn write_time(us: i64, out: &mut Vec<u8>) -> Option<()> {
    require((0..DAY_US).contains(&us))?;
    let (seconds, fraction) = (us / SECOND_US, us % SECOND_US);
    write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60).ok()?;
    if fraction == 0 { Some(()) } else { write!(out, ".{fraction:06}").ok() }
}

pub fn write_timestamp(us: i64, out: &mut Vec<u8>) -> Option<()> {
    write_date(us.div_euclid(DAY_US), out)?;
    out.push(b'T');
    write_time(us.rem_euclid(DAY_US), out)
}
