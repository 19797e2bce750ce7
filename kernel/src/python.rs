//! The module `headrace_kernel._native`, which `_native.pyi` describes. Loops run without the interpreter lock.

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyTuple};

use crate::arrow::{Array, Arrays};
use crate::avro::Schema;
use crate::columns::{Kind, Member, Object, Read, Scalar, Source, Type};
use crate::copy::CopyRows;
use crate::encoder::{self, Doubt};
use crate::kafka::{self, Batch, Records};
use crate::nats;
use crate::payloads::Payloads;

/// For less, getting the lock back would take longer than the work.
const FEWEST_BYTES_UNLOCKED: usize = 16 << 10;

fn unlocked<T: Send>(py: Python, bytes: usize, work: impl Send + FnOnce() -> T) -> T {
    if bytes < FEWEST_BYTES_UNLOCKED { work() } else { py.detach(work) }
}

fn field<'py, T: FromPyObjectOwned<'py>>(object: &Bound<'py, PyAny>, name: &str) -> PyResult<T> {
    object.getattr(name)?.extract().map_err(Into::into)
}

fn kind_of(name: &str) -> Kind {
    match name {
        "boolean" => Kind::Boolean,
        "integer" => Kind::Integer,
        "float" => Kind::Float,
        "decimal" => Kind::Decimal,
        "text" => Kind::Text,
        "bytes" => Kind::Bytes,
        "timestamp" => Kind::Timestamp,
        "local_timestamp" => Kind::LocalTimestamp,
        "date" => Kind::Date,
        "time" => Kind::Time,
        "uuid" => Kind::Uuid,
        "json" => Kind::Json,
        _ => Kind::Null,
    }
}

fn source_of(name: &str) -> PyResult<Source> {
    Ok(match name {
        "" => Source::Itself,
        "text" => Source::Text,
        "number" => Source::Number,
        "base64" => Source::Base64,
        "epoch_s" | "epoch_days" => Source::Epoch(0),
        "epoch_ms" => Source::Epoch(3),
        "epoch_us" => Source::Epoch(6),
        "epoch_ns" => Source::Epoch(9),
        _ => return Err(PyValueError::new_err(format!("the kernel has no conversion from {name}"))),
    })
}

fn type_of(to: &Bound<PyAny>) -> PyResult<Type> {
    let kind: String = field(to, "kind")?;
    let mut members = Vec::new();
    for (cell, (name, to)) in field::<Vec<(String, Bound<PyAny>)>>(to, "parts")?.into_iter().enumerate() {
        members.push(Member { name, cell, to: type_of(&to)?, takes_objects: true });
    }
    Ok(match (kind.as_str(), members.len()) {
        ("ignored", _) => Type::Ignored,
        ("struct", _) => Type::Struct(Object::new(members)),
        ("array", 1) => Type::List(Box::new(members.remove(0).to)),
        ("map", 1) => Type::Map(Box::new(members.remove(0).to)),
        _ => Type::Scalar(Scalar {
            kind: kind_of(&kind),
            bits: field::<u32>(to, "bits")?.clamp(1, 64),
            length: field(to, "length")?,
            scale: field(to, "scale")?,
            as_text: field(to, "as_text")?,
            shortest_only: field(to, "shortest_only")?,
            source: source_of(&field::<String>(to, "source")?)?,
            truncated: field(to, "truncated")?,
        }),
    })
}

fn read_of(read: &Bound<PyAny>) -> PyResult<Read> {
    Ok(Read {
        path: field(read, "path")?,
        to: type_of(&read.getattr("to")?)?,
        nullable: field(read, "nullable")?,
        has_default: field(read, "has_default")?,
        takes_objects: field(read, "takes_objects")?,
        is_kept: field(read, "is_kept")?,
    })
}

fn schema_of(schema: &Bound<PyAny>) -> PyResult<Schema> {
    let labels: Vec<String> = field(schema, "labels")?;
    let children: Vec<Bound<PyAny>> = field(schema, "children")?;
    let mut children = children.iter().map(schema_of).collect::<PyResult<Vec<_>>>()?;
    Ok(match field::<String>(schema, "type")?.as_str() {
        "null" => Schema::Null,
        "boolean" => Schema::Boolean,
        "int" => Schema::Int,
        "long" => Schema::Long,
        "float" => Schema::Float,
        "double" => Schema::Double,
        "string" => Schema::String,
        "enum" => Schema::Enum(labels),
        "bytes" | "fixed" => Schema::Bytes(field(schema, "size")?),
        "decimal" => Schema::Decimal { size: field(schema, "size")?, scale: field(schema, "scale")? },
        "uuid" => Schema::Uuid,
        "date" => Schema::Date,
        "time-millis" => Schema::Moment(Kind::Time, 1000),
        "time-micros" => Schema::Moment(Kind::Time, 1),
        "timestamp-millis" => Schema::Moment(Kind::Timestamp, 1000),
        "timestamp-micros" => Schema::Moment(Kind::Timestamp, 1),
        "local-timestamp-millis" => Schema::Moment(Kind::LocalTimestamp, 1000),
        "local-timestamp-micros" => Schema::Moment(Kind::LocalTimestamp, 1),
        "record" => Schema::Record(labels.into_iter().zip(children).collect()),
        "union" => Schema::Union(children),
        "array" if children.len() == 1 => Schema::Array(Box::new(children.remove(0))),
        "map" if children.len() == 1 => Schema::Map(Box::new(children.remove(0))),
        _ => Schema::Unknown,
    })
}

fn arrays_to_python<'py>(py: Python<'py>, arrays: &mut [Array]) -> PyResult<Bound<'py, PyList>> {
    let list = PyList::empty(py);
    for array in arrays {
        let children = arrays_to_python(py, &mut array.children)?;
        list.append((array.length, array.buffers(), children))?;
    }
    Ok(list)
}

/// An empty output, which each call starts from.
enum Blank {
    Copy(CopyRows),
    Arrow(Arrays),
}

#[pyclass]
struct Encoder {
    encoder: encoder::Encoder,
    blank: Blank,
}

#[pymethods]
impl Encoder {
    #[new]
    fn new(reads: Vec<Bound<PyAny>>, encoding: &str, max_depth: usize, max_bytes: usize) -> PyResult<Self> {
        let reads = reads.iter().map(read_of).collect::<PyResult<Vec<_>>>()?;
        let types = reads.iter().filter(|read| read.is_kept).map(|read| &read.to);
        let blank = match encoding {
            "copy" => CopyRows::new(types).map(Blank::Copy),
            "arrow" => Some(Blank::Arrow(Arrays::new(types))),
            _ => None,
        };
        let blank =
            blank.ok_or_else(|| PyValueError::new_err(format!("{encoding} cannot hold these columns")))?;
        Ok(Self { encoder: encoder::Encoder::new(reads, max_depth, max_bytes), blank })
    }

    fn add_writer(&mut self, prefix: &[u8], schema: Option<Bound<PyAny>>) -> PyResult<()> {
        self.encoder.add_writer(prefix, schema.as_ref().map(schema_of).transpose()?.as_ref());
        Ok(())
    }

    fn has_writer(&self, prefix: &[u8]) -> bool {
        self.encoder.has_writer(prefix)
    }

    fn encode<'py>(&self, payloads: &Bound<'py, PyAny>) -> PyResult<(Bound<'py, PyAny>, Vec<Doubt>)> {
        let py = payloads.py();
        // Either keeps the payloads alive, whatever another thread does.
        let (borrowed, copied);
        let payloads: Vec<&[u8]> = if let Ok(payloads) = payloads.cast::<Payloads>() {
            borrowed = payloads.try_borrow()?;
            borrowed.values(py).map(Option::unwrap_or_default).collect()
        } else {
            copied = payloads.cast::<PyList>()?.to_tuple();
            copied.iter_borrowed().map(|each| each.extract().unwrap_or_default()).collect()
        };
        let bytes = payloads.iter().map(|payload| payload.len()).sum();
        match &self.blank {
            Blank::Copy(blank) => {
                let mut rows = blank.clone();
                let doubts = unlocked(py, bytes, || self.encoder.encode(&payloads, &mut rows));
                Ok((PyBytes::new(py, &rows.data).into_any(), doubts))
            }
            Blank::Arrow(blank) => {
                let mut arrays = blank.clone();
                let doubts = unlocked(py, bytes, || self.encoder.encode(&payloads, &mut arrays));
                Ok((arrays_to_python(py, &mut arrays.columns)?.into_any(), doubts))
            }
        }
    }
}

#[pyclass(frozen)]
struct Envelopes(kafka::Envelopes);

#[pymethods]
impl Envelopes {
    fn get<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Bound<'py, PyTuple>> {
        let envelope = self.0.get(index).ok_or_else(|| PyIndexError::new_err(index))?;
        (envelope.offset, envelope.timestamp, envelope.key, envelope.headers).into_pyobject(py)
    }

    fn header_names(&self) -> Option<Vec<String>> {
        self.0.header_names().map(<[String]>::to_vec)
    }
}

type Split = Option<(Payloads, Envelopes, i64, usize)>;

#[pyfunction]
fn split_plain(answer: Bound<PyBytes>, start: usize) -> PyResult<Split> {
    let (py, whole) = (answer.py(), answer.as_bytes());
    let (data, mut records) = (whole.get(start..).unwrap_or_default(), Records::default());
    let size = unlocked(py, data.len(), || records.add_plain(data));
    let payloads = match size {
        0 => return Ok(None),
        // Or a few records among aborted ones would each keep a whole answer in memory.
        _ if size < whole.len() / 2 => {
            Payloads::within(PyBytes::new(py, &data[..size]), data, &records.values)?
        }
        _ => Payloads::within(answer.clone(), whole, &records.values)?,
    };
    Ok(Some((payloads, Envelopes(records.envelopes), records.next_offset, size)))
}

#[pyfunction]
fn split_batch(whole: Bound<PyBytes>, body: Option<Bound<PyBytes>>) -> PyResult<Split> {
    let Some(batch) = Batch::at(whole.as_bytes()) else { return Ok(None) };
    let (buffer, mut records) = (body.as_ref().unwrap_or(&whole), Records::default());
    let body = body.as_ref().map_or(batch.body(), |body| body.as_bytes());
    if unlocked(whole.py(), body.len(), || records.add(&batch, body)).is_none() {
        return Ok(None);
    }
    let payloads = Payloads::within(buffer.clone(), buffer.as_bytes(), &records.values)?;
    Ok(Some((payloads, Envelopes(records.envelopes), records.next_offset, batch.size())))
}

#[pyfunction]
fn cut_messages(
    data: &[u8],
    start: usize,
    messages: Bound<PyList>,
    payloads: Bound<PyList>,
) -> PyResult<usize> {
    let (py, mut at) = (messages.py(), start.min(data.len()));
    let mut subject = PyBytes::new(py, b"");
    while let Some((message, size)) = nats::message(&data[at..]) {
        if subject.as_bytes() != message.subject {
            subject = PyBytes::new(py, message.subject);
        }
        messages.append((&subject, message.reply, message.headers))?;
        payloads.append(message.payload)?;
        at += size;
    }
    Ok(at)
}

#[pyfunction]
fn sequences_of(replies: Vec<Bound<PyBytes>>) -> Option<Vec<u64>> {
    replies.iter().map(|reply| nats::sequence(reply.as_bytes())).collect()
}

#[pyfunction]
fn is_intact(batch: &[u8]) -> bool {
    Batch::at(batch).is_some_and(|batch| batch.is_intact())
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        Encoder, Envelopes, Payloads, cut_messages, is_intact, sequences_of, split_batch, split_plain,
    };
}
