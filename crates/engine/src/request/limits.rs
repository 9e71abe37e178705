//! Limits on what is written, the same for every protocol. Each refusal names its flag.

use pico_record::wire::json;
use pico_record::{Malformed, NewBatches, Record, Settings};

use super::Append;
use crate::error::Error;

/// Start from `Limits::default()` and set what differs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// Of a record's key, headers and body together.
    pub record_bytes: usize,
    /// In one append. More than [`Append::MAX_RECORDS`] counts as that.
    pub records: u64,
    /// Of arrays and objects within each other, on a JSON stream.
    pub json_depth: usize,
    /// Of one stream.
    pub partitions: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            record_bytes: 32 << 20,
            records: Append::MAX_RECORDS,
            json_depth: 1000,
            partitions: Settings::MAX_PARTITIONS,
        }
    }
}

impl Limits {
    pub(crate) fn check_records(
        &self,
        batches: &NewBatches,
        settings: &Settings,
    ) -> Result<(), Error> {
        self.check_count(batches)?;
        let is_json = settings.content_type.is_json();
        if is_json || batches.as_bytes().len() > self.record_bytes {
            for (record, index) in batches.records().zip(0..) {
                let record = record.map_err(|reason| Error::Invalid(reason.to_string()))?;
                self.check_record(record, index, is_json)?;
            }
        }
        Ok(())
    }

    pub(crate) fn check_count(&self, batches: &NewBatches) -> Result<(), Error> {
        match self.records.min(Append::MAX_RECORDS) {
            max if batches.count() > max => Err(Error::TooMany(format!(
                "an append has at most {max} records (--max-batch-records)"
            ))),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn check_record(
        &self,
        record: Record<'_>,
        index: u64,
        is_json: bool,
    ) -> Result<(), Error> {
        let Self { record_bytes, json_depth, .. } = *self;
        if record.payload_bytes() > record_bytes {
            return Err(Error::TooLarge(format!(
                "record {index} is over the node's limit of {record_bytes} bytes (--max-record-size)"
            )));
        }
        let Some(body) = record.body.filter(|_| is_json) else { return Ok(()) };
        let valid = match json::is_deeper_than(body, json_depth) {
            true => Err(Malformed::new(format!(
                "it is nested more than {json_depth} deep (--max-json-depth)"
            ))),
            false => json::validate(body),
        };
        valid.map_err(|reason| Error::NotJson { index, reason })
    }

    /// Whether a stream may be made with these settings, or given them.
    pub fn check_settings(&self, settings: &Settings) -> Result<(), Error> {
        settings.validate()?;
        match self.partitions {
            max if settings.partitions > max => Err(Error::Invalid(format!(
                "a stream has at most {max} partitions (--max-partitions)"
            ))),
            _ => Ok(()),
        }
    }
}
