//! Feeds any bytes to each parser. None may panic, or make more than its bound. The first byte picks the
//! parser (K, J or A), and the second the column's type.

#![no_main]

use std::sync::LazyLock;

use headrace_kernel::arrow::{Array, Arrays};
use headrace_kernel::avro::Schema;
use headrace_kernel::columns::{Kind, Member, Object, Read, Scalar, Source, Type};
use headrace_kernel::copy::CopyRows;
use headrace_kernel::encoder::Encoder;
use headrace_kernel::kafka::{Batch, Records};
use headrace_kernel::nats;

/// Of the output for one record: so much, and so much more for each of its bytes.
const FREE_BYTES: usize = 512 << 10;
const BYTES_PER_BYTE: usize = 128;

fn scalars() -> Vec<Scalar> {
    use Kind::*;
    let plain = |kind| Scalar { kind, bits: 64, ..Scalar::default() };
    let kinds =
        [Null, Boolean, Integer, Float, Text, Bytes, Timestamp, LocalTimestamp, Date, Time, Uuid, Json];
    let mut scalars = Vec::from(kinds.map(plain));
    scalars.extend([Boolean, Integer, Float].map(|kind| Scalar {
        source: Source::Text,
        bits: 32,
        ..plain(kind)
    }));
    scalars.extend([0, 3, 6, 9].map(|digits| Scalar {
        source: Source::Epoch(digits),
        scale: Some(3),
        truncated: digits > 3,
        ..plain(Timestamp)
    }));
    scalars.extend([
        Scalar { source: Source::Epoch(0), ..plain(Date) },
        Scalar { source: Source::Epoch(3), ..plain(LocalTimestamp) },
        Scalar { source: Source::Base64, ..plain(Bytes) },
        Scalar { source: Source::Number, length: Some(5), ..plain(Text) },
        Scalar { source: Source::Text, length: Some(38), scale: Some(9), ..plain(Decimal) },
        Scalar { shortest_only: true, ..plain(Float) },
        Scalar { as_text: true, ..plain(Uuid) },
        plain(Decimal),
    ]);
    scalars
}

/// Every type may stand in every place, and the payload chooses.
fn writers_schema() -> Schema {
    use Schema::*;
    let plain = Union(vec![
        Null,
        Boolean,
        Int,
        Long,
        Float,
        Double,
        String,
        Enum(vec!["a".into(), "b".repeat(300)]),
        Bytes(None),
        Bytes(Some(3)),
        Decimal { size: None, scale: 9 },
        Decimal { size: Some(16), scale: 0 },
        Uuid,
        Date,
        Moment(Kind::Time, 1000),
        Moment(Kind::Timestamp, 1000),
        Moment(Kind::LocalTimestamp, 1),
        Unknown,
    ]);
    let pair = Record(vec![("x".into(), plain.clone()), ("y".into(), Array(Box::new(plain.clone())))]);
    let nothings = Array(Box::new(Array(Box::new(Record(vec![("x".into(), Null)])))));
    let any = Union(vec![plain.clone(), Array(Box::new(pair.clone())), Map(Box::new(plain)), pair, nothings]);
    let inner = Union(vec![Null, Record(vec![("q".into(), any.clone())])]);
    Record(vec![("v".into(), any.clone()), ("i".into(), any), ("p".into(), inner)])
}

fn reads(scalar: Scalar, nesting: usize) -> Vec<Read> {
    let one = || Type::Scalar(scalar);
    let member = |cell, name: &str, to| Member { name: name.into(), cell, to, takes_objects: true };
    let pair = || {
        Type::Struct(Object::new(vec![member(0, "x", one()), member(1, "y", Type::List(Box::new(one())))]))
    };
    let to = match nesting {
        0 => one(),
        1 => pair(),
        2 => Type::List(Box::new(pair())),
        _ => Type::Map(Box::new(one())),
    };
    let read = |path: &[&str], to, is_kept| Read {
        path: Some(path.iter().map(|&name| name.into()).collect()),
        to,
        nullable: true,
        has_default: false,
        takes_objects: true,
        is_kept,
    };
    vec![read(&["v"], to, true), read(&["p", "q"], one(), true), read(&["i"], Type::Ignored, false)]
}

struct Case {
    encoder: Encoder,
    copy: Option<CopyRows>,
    arrays: Arrays,
}

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let case = |scalar, nesting| {
        let reads = reads(scalar, nesting);
        let types = || reads[..2].iter().map(|read| &read.to);
        let (copy, arrays) = (CopyRows::new(types()), Arrays::new(types()));
        let mut encoder = Encoder::new(reads, 128, 16 << 20);
        encoder.add_writer(b"J", None);
        encoder.add_writer(b"A", Some(&writers_schema()));
        Case { encoder, copy, arrays }
    };
    (0..4).flat_map(|nesting| scalars().into_iter().map(move |scalar| case(scalar, nesting))).collect()
});

fn size_of(array: &mut Array) -> usize {
    let own: usize = array.buffers().iter().flatten().map(|buffer| buffer.len()).sum();
    own + array.children.iter_mut().map(size_of).sum::<usize>()
}

fn encode(case: &Case, payload: &[u8]) {
    let (mut arrays, most) = (case.arrays.clone(), FREE_BYTES + BYTES_PER_BYTE * payload.len());
    let doubts = case.encoder.encode(&[payload], &mut arrays);
    assert!(arrays.columns.iter().all(|array| array.length + doubts.len() == 1));
    assert!(arrays.columns.iter_mut().map(size_of).sum::<usize>() <= most);
    if let Some(mut rows) = case.copy.clone() {
        let doubts = case.encoder.encode(&[payload], &mut rows);
        assert!(rows.data.len() <= most && rows.data.is_empty() != doubts.is_empty());
    }
}

fn split(data: &[u8]) {
    let mut records = Records::default();
    assert!(records.add_plain(data) <= data.len());
    // A fuzzer seldom finds a checksum, so these go without.
    let mut rest = data;
    while let Some(batch) = Batch::at(rest) {
        records.add(&batch, batch.body());
        rest = &rest[batch.size()..];
    }
    let offsets: Vec<_> =
        (0..records.values.len()).map(|at| records.envelopes.get(at).unwrap().offset).collect();
    assert!(offsets.len() <= data.len() && offsets.is_sorted_by(|one, next| one < next));
    assert!(records.envelopes.get(offsets.len()).is_none());
}

fn cut(mut data: &[u8]) {
    while let Some((message, size)) = nats::message(data) {
        assert!(message.headers.len() + message.payload.len() < size);
        nats::sequence(message.reply);
        data = &data[size..];
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [b'K', data @ ..] => split(data),
    [b'N', data @ ..] => cut(data),
    [parser, case, body @ ..] =>
        encode(&CASES[usize::from(*case) % CASES.len()], &[&[*parser], body].concat()),
    _ => {}
});
