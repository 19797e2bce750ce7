//! Cuts what a NATS server sends into messages. Any other line, and any message in doubt, is the caller's.

use crate::require;

const SHORT_REPLY_TOKENS: usize = 9;

pub struct Message<'a> {
    pub subject: &'a [u8],
    pub reply: &'a [u8],
    pub headers: &'a [u8],
    pub payload: &'a [u8],
}

/// The message that `data` starts with, if all of it is there and it has a reply subject, and its size.
pub fn message(data: &[u8]) -> Option<(Message<'_>, usize)> {
    let line = &data[..data.iter().position(|&byte| byte == b'\r')?];
    let rest = data[line.len()..].strip_prefix(b"\r\n")?;
    let mut words = line.split(|&byte| byte == b' ');
    let (verb, subject, _, reply) = (words.next()?, words.next()?, words.next()?, words.next()?);
    let headers_size = match verb {
        b"MSG" => 0,
        b"HMSG" => number(words.next()?)?.try_into().ok()?,
        _ => return None,
    };
    let size: usize = number(words.next()?)?.try_into().ok()?;
    require(words.next().is_none() && size.checked_add(2)? <= rest.len())?;
    let (headers, payload) = rest[..size].split_at_checked(headers_size)?;
    Some((Message { subject, reply, headers, payload }, line.len() + size + 4))
}

/// The stream's sequence in a reply subject, of either form.
pub fn sequence(reply: &[u8]) -> Option<u64> {
    let is_dot = |&byte: &u8| byte == b'.';
    let is_short = reply.iter().filter(|byte| is_dot(byte)).count() + 1 == SHORT_REPLY_TOKENS;
    number(reply.split(is_dot).nth(if is_short { 5 } else { 7 })?)
}

fn number(digits: &[u8]) -> Option<u64> {
    require((1..=19).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit))?;
    Some(digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')))
}
