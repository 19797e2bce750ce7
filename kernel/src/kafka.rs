//! Splits Kafka's record batches, of the format since 0.11. Transactions and decompression are the caller's.

use crate::require;
use crate::varint::Cursor;

pub const HEADER_BYTES: usize = 61;
const BEFORE_THE_LENGTH: usize = 12;
const CHECKED_FROM: usize = 21;
const FORMAT: u8 = 2;
const COMPRESSION: u16 = 0x07;
const LOG_APPEND_TIME: u16 = 0x08;
const TRANSACTIONAL: u16 = 0x10;
const CONTROL: u16 = 0x20;
const MOST_HEADER_NAMES: usize = 32;

pub struct Batch<'a> {
    pub base_offset: i64,
    pub next_offset: i64,
    attributes: u16,
    first_timestamp: i64,
    max_timestamp: i64,
    count: usize,
    checksum: u32,
    whole: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch that `data` starts with, if all of it is there.
    pub fn at(data: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor { rest: data };
        let base_offset = i64::from_be_bytes(cursor.array()?);
        let length = usize::try_from(i32::from_be_bytes(cursor.array()?)).ok()?;
        let whole = data.get(..BEFORE_THE_LENGTH + length)?;
        cursor.take(4)?; // The leader epoch.
        require(whole.len() >= HEADER_BYTES && cursor.array()? == [FORMAT])?;
        let checksum = u32::from_be_bytes(cursor.array()?);
        let attributes = u16::from_be_bytes(cursor.array()?);
        let next_offset = base_offset.checked_add(i64::from(i32::from_be_bytes(cursor.array()?)) + 1)?;
        let first_timestamp = i64::from_be_bytes(cursor.array()?);
        let max_timestamp = i64::from_be_bytes(cursor.array()?);
        cursor.take(14)?; // The producer's id, epoch and sequence.
        let count = i32::from_be_bytes(cursor.array()?).try_into().ok()?;
        Some(Self {
            base_offset,
            next_offset,
            attributes,
            first_timestamp,
            max_timestamp,
            count,
            checksum,
            whole,
        })
    }

    pub fn size(&self) -> usize {
        self.whole.len()
    }

    pub fn body(&self) -> &'a [u8] {
        &self.whole[HEADER_BYTES..]
    }

    pub fn is_intact(&self) -> bool {
        crc32c::crc32c(&self.whole[CHECKED_FROM..]) == self.checksum
    }

    /// Whether its records can be read as they are, and count whatever becomes of any transaction.
    fn is_plain(&self) -> bool {
        self.attributes & (COMPRESSION | TRANSACTIONAL | CONTROL) == 0
    }
}

struct Place {
    offset: i64,
    timestamp: i64,
    start: usize,
}

pub type Header<'a> = (&'a str, Option<&'a [u8]>);

pub struct Envelope<'a> {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub headers: Vec<Header<'a>>,
}

/// All but the values of some records.
#[derive(Default)]
pub struct Envelopes {
    places: Vec<Place>,
    /// Each record's key and headers, as Kafka encodes them.
    encoded: Vec<u8>,
    header_names: Vec<String>,
}

impl Envelopes {
    pub fn get(&self, index: usize) -> Option<Envelope<'_>> {
        let place = self.places.get(index)?;
        let mut cursor = Cursor { rest: &self.encoded[place.start..] };
        let key = nullable(&mut cursor)?;
        let headers = (0..cursor.count()?).map(|_| header(&mut cursor)).collect::<Option<_>>()?;
        Some(Envelope { offset: place.offset, timestamp: place.timestamp, key, headers })
    }

    /// The names that the records' headers have, unless they are very many.
    pub fn header_names(&self) -> Option<&[String]> {
        (self.header_names.len() <= MOST_HEADER_NAMES).then_some(&self.header_names)
    }

    fn note(&mut self, name: &str) {
        if self.header_names().is_some_and(|names| !names.iter().any(|known| known == name)) {
            self.header_names.push(name.to_owned());
        }
    }
}

/// Records whose offsets rise.
#[derive(Default)]
pub struct Records<'a> {
    pub values: Vec<Option<&'a [u8]>>,
    pub envelopes: Envelopes,
    pub next_offset: i64,
}

impl<'a> Records<'a> {
    /// Add the plain batches that `data` starts with. Returns their size.
    pub fn add_plain(&mut self, data: &'a [u8]) -> usize {
        let mut size = 0;
        while let Some(batch) = Batch::at(&data[size..]) {
            if !(batch.is_plain() && batch.is_intact()) || self.add(&batch, batch.body()).is_none() {
                break;
            }
            size += batch.size();
        }
        size
    }

    /// Add all records of a batch or none. `body` is not compressed.
    pub fn add(&mut self, batch: &Batch, body: &'a [u8]) -> Option<()> {
        let (count, size) = (self.values.len(), self.envelopes.encoded.len());
        let added = self.read(batch, body);
        if added.is_none() {
            self.values.truncate(count);
            self.envelopes.places.truncate(count);
            self.envelopes.encoded.truncate(size);
        }
        added
    }

    fn read(&mut self, batch: &Batch, body: &'a [u8]) -> Option<()> {
        require(self.next_offset <= batch.base_offset && batch.base_offset <= batch.next_offset)?;
        let (mut records, mut least) = (Cursor { rest: body }, batch.base_offset);
        for _ in 0..batch.count {
            let mut record = Cursor { rest: records.sized()? };
            require(record.array()? == [0])?; // Its attributes, of which there are none yet.
            let mut timestamp = batch.first_timestamp.checked_add(record.zigzag()?)?;
            if batch.attributes & LOG_APPEND_TIME != 0 {
                timestamp = batch.max_timestamp;
            }
            let offset = batch.base_offset.checked_add(record.zigzag()?)?;
            require(least <= offset && offset < batch.next_offset)?;
            least = offset + 1;

            let envelopes = &mut self.envelopes;
            envelopes.places.push(Place { offset, timestamp, start: envelopes.encoded.len() });
            let from_key = record.rest;
            nullable(&mut record)?;
            envelopes.encoded.extend_from_slice(&from_key[..from_key.len() - record.rest.len()]);
            self.values.push(nullable(&mut record)?);
            envelopes.encoded.extend_from_slice(record.rest);
            for _ in 0..record.count()? {
                envelopes.note(header(&mut record)?.0);
            }
            require(record.rest.is_empty())?;
        }
        require(records.rest.is_empty())?;
        self.next_offset = batch.next_offset;
        Some(())
    }
}

#[inline]
fn nullable<'a>(cursor: &mut Cursor<'a>) -> Option<Option<&'a [u8]>> {
    match cursor.zigzag()? {
        -1 => Some(None),
        length => cursor.take(length.try_into().ok()?).map(Some),
    }
}

fn header<'a>(cursor: &mut Cursor<'a>) -> Option<Header<'a>> {
    Some((std::str::from_utf8(cursor.sized()?).ok()?, nullable(cursor)?))
}
