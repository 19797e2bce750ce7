//! Headrace's loops over bytes: what brokers send to records, and JSON or Avro to binary COPY or Arrow.
//!
//! The kernel judges no record. `None` from any function means "in doubt": the record or the batch then goes
//! to the Python path, which is the definition. So doubting too much only costs time, and vouching for
//! anything that Python would refuse or read otherwise is a bug.

pub mod arrow;
pub mod avro;
pub mod columns;
pub mod copy;
pub mod encoder;
mod fitting;
mod json;
pub mod kafka;
pub mod nats;
mod numbers;
#[cfg(feature = "python")]
mod payloads;
#[cfg(feature = "python")]
mod python;
pub mod row;
mod times;
mod varint;

/// Doubt unless the condition holds.
#[inline(always)]
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
