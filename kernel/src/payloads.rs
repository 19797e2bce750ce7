//! A list of payloads that lie in larger buffers, so that none is an object until Python asks for it.

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyIterator, PyList, PySlice};

#[derive(Clone, Copy)]
struct Span {
    /// It never falls from one span to the next.
    buffer: u32,
    start: u32,
    /// Of a null payload, `NULL`.
    length: u32,
}

const NULL: u32 = u32::MAX;

#[pyclass(sequence)]
#[derive(Default)]
pub struct Payloads {
    buffers: Vec<Py<PyBytes>>,
    spans: Vec<Span>,
}

impl Payloads {
    /// `values` lie in `data`, of which `buffer` has the same bytes. A batch's length has 31 bits.
    pub fn within(buffer: Bound<PyBytes>, data: &[u8], values: &[Option<&[u8]>]) -> PyResult<Self> {
        u32::try_from(data.len())?;
        let span = |value: &Option<&[u8]>| match value {
            Some(value) => {
                let start = value.as_ptr().addr() - data.as_ptr().addr();
                Span { buffer: 0, start: start as u32, length: value.len() as u32 }
            }
            None => Span { buffer: 0, start: 0, length: NULL },
        };
        Ok(Self { buffers: vec![buffer.unbind()], spans: values.iter().map(span).collect() })
    }

    pub fn values<'a>(&'a self, py: Python) -> impl ExactSizeIterator<Item = Option<&'a [u8]>> {
        let buffers: Vec<&[u8]> = self.buffers.iter().map(|buffer| buffer.as_bytes(py)).collect();
        self.spans.iter().map(move |span| span.of(buffers[span.buffer as usize]))
    }

    fn extend(&mut self, py: Python, other: &Self, spans: &[Span]) {
        let (Some(first), Some(last)) = (spans.first(), spans.last()) else { return };
        let had = self.buffers.len() as u32;
        let buffers = &other.buffers[first.buffer as usize..=last.buffer as usize];
        self.buffers.extend(buffers.iter().map(|buffer| buffer.clone_ref(py)));
        self.spans
            .extend(spans.iter().map(|&span| Span { buffer: span.buffer - first.buffer + had, ..span }));
    }

    fn list<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        PyList::new(py, self.values(py))
    }
}

impl Span {
    fn of(self, buffer: &[u8]) -> Option<&[u8]> {
        (self.length != NULL).then(|| &buffer[self.start as usize..][..self.length as usize])
    }
}

#[pymethods]
impl Payloads {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn __len__(&self) -> usize {
        self.spans.len()
    }

    fn __getitem__<'py>(&self, index: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = index.py();
        if let Ok(slice) = index.cast::<PySlice>() {
            let bounds = slice.indices(self.spans.len() as isize)?;
            if bounds.step != 1 {
                return self.list(py)?.as_any().get_item(slice);
            }
            let mut part = Self::default();
            part.extend(py, self, &self.spans[bounds.start as usize..][..bounds.slicelength]);
            return Ok(Bound::new(py, part)?.into_any());
        }
        let index: isize = index.extract()?;
        let from = if index < 0 { self.spans.len() } else { 0 };
        let span = from.checked_add_signed(index).and_then(|at| self.spans.get(at));
        let span = span.ok_or_else(|| PyIndexError::new_err("payload index out of range"))?;
        span.of(self.buffers[span.buffer as usize].as_bytes(py)).into_pyobject(py)
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.list(py)?.try_iter()
    }

    fn __eq__(&self, other: &Bound<PyAny>) -> PyResult<bool> {
        self.list(other.py())?.eq(other)
    }

    #[pyo3(name = "extend")]
    fn extend_with(&mut self, more: &Bound<PyAny>) -> PyResult<()> {
        let py = more.py();
        if let Ok(other) = more.cast::<Self>() {
            let other = other.try_borrow()?;
            self.extend(py, &other, &other.spans);
            return Ok(());
        }
        for payload in more.try_iter()? {
            let payload: Option<Bound<PyBytes>> = payload?.extract()?;
            let length = payload.as_ref().map_or(Ok(NULL), |bytes| bytes.as_bytes().len().try_into())?;
            self.spans.push(Span { buffer: self.buffers.len().try_into()?, start: 0, length });
            self.buffers.push(payload.unwrap_or_else(|| PyBytes::new(py, b"")).unbind());
        }
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        self.spans.iter().filter(|span| span.length != NULL).map(|span| span.length as usize).sum()
    }
}
