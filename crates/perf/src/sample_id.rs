//! Finds a record's thread, time, event and CPU without parsing the rest of it.
//!
//! A sample begins with `IDENTIFIER IP TID TIME ADDR ID STREAM_ID CPU`. With `sample_id_all`, every other record ends
//! with `TID TIME ID STREAM_ID CPU IDENTIFIER`. Each field is one word, and is there only if the attribute asks for it.
//! So a field lies at a fixed distance from the start of a sample, or from the end of another record.

use crate::attribute::EventAttribute;
use crate::attribute::sample_type::{ADDR, CPU, ID, IDENTIFIER, IP, STREAM_ID, TID, TIME};
use crate::cursor::Cursor;
use crate::record::{Record, kind};

/// A thread and its process, as the kernel numbers them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadIds {
    pub pid: u32,
    pub tid: u32,
}

impl ThreadIds {
    #[inline]
    pub(crate) fn read(cursor: &mut Cursor) -> Option<Self> {
        Some(Self { pid: cursor.u32()?, tid: cursor.u32()? })
    }
}

/// The fields that say where a record comes from. Each is `None` if the record does not have it.
#[derive(Clone, Copy)]
pub struct SampleId<'a> {
    attribute: &'a EventAttribute,
    record: Record<'a>,
}

impl<'a> SampleId<'a> {
    #[inline]
    pub fn of(record: Record<'a>, attribute: &'a EventAttribute) -> Self {
        Self { attribute, record }
    }

    /// The thread that was running. For a fork, that is the parent.
    #[inline]
    pub fn thread(&self) -> Option<ThreadIds> {
        ThreadIds::read(&mut self.field(TID, IDENTIFIER | IP, TIME | ID | STREAM_ID | CPU | IDENTIFIER)?)
    }

    #[inline]
    pub fn time(&self) -> Option<u64> {
        self.field(TIME, IDENTIFIER | IP | TID, ID | STREAM_ID | CPU | IDENTIFIER)?.u64()
    }

    /// The id of the event that wrote the record. perf gives it the same place for all events of a file, so any of
    /// their attributes will find it.
    #[inline]
    pub fn event_id(&self) -> Option<u64> {
        if self.attribute.has(IDENTIFIER) {
            self.field(IDENTIFIER, 0, 0)?.u64()
        } else {
            self.field(ID, IP | TID | TIME | ADDR, STREAM_ID | CPU)?.u64()
        }
    }

    #[inline]
    pub fn cpu(&self) -> Option<u32> {
        self.field(CPU, IDENTIFIER | IP | TID | TIME | ADDR | ID | STREAM_ID, IDENTIFIER)?.u32()
    }

    #[inline]
    fn field(&self, field: u64, before_in_sample: u64, after_in_trailer: u64) -> Option<Cursor<'a>> {
        if !self.attribute.has(field) {
            None
        } else if self.record.kind == kind::SAMPLE {
            self.record.body.at(self.attribute.size_of(before_in_sample))
        } else if self.attribute.sample_id_all {
            self.record.body.last(self.attribute.size_of(field | after_in_trailer))
        } else {
            None
        }
    }
}
