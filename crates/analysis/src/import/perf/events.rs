//! The events of a recording: their attributes, their names, and the ids by which records refer to them.

use memtrace_perf::{Cursor, EventAttribute, Record, SampleId};
use rustc_hash::FxHashMap;

use crate::error::{Error, Result};

const MAX_EVENTS: usize = 10_000;
/// Many events may name the same long list of ids, so the size of the file is no limit on the work.
const MAX_ID_LIST_BYTES: usize = 1 << 20;
/// The type of an `EVENT_UPDATE` record that gives a name.
const UPDATE_NAME: u64 = 2;

pub struct Event {
    pub attribute: EventAttribute,
    name: Option<String>,
}

impl Event {
    pub fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.attribute.default_name())
    }
}

#[derive(Default)]
pub struct EventTable {
    events: Vec<Event>,
    /// An event has one id for each CPU or thread on which perf opened it.
    index_by_id: FxHashMap<u64, usize>,
}

impl EventTable {
    pub fn add(&mut self, attribute: Cursor, ids: Cursor) -> Result<()> {
        let is_within_limits = self.events.len() < MAX_EVENTS && ids.remaining().len() <= MAX_ID_LIST_BYTES;
        let Some(attribute) = EventAttribute::parse(attribute).filter(|_| is_within_limits) else {
            return Err(Error::Input("an event's description is damaged, or there are over 10,000".into()));
        };
        self.index_by_id.extend(ids.words().map(|id| (id, self.events.len())));
        self.events.push(Event { attribute, name: None });
        Ok(())
    }

    /// In the order of their indexes.
    pub fn all(&self) -> &[Event] {
        &self.events
    }

    pub fn index_of_id(&self, id: u64) -> Option<usize> {
        self.index_by_id.get(&id).copied()
    }

    /// The index of the event that wrote `record`.
    pub fn index_of(&self, record: Record) -> Option<usize> {
        match SampleId::of(record, &self.events.first()?.attribute).event_id() {
            // The records that perf makes up itself have id 0.
            Some(id) if id != 0 && self.events.len() > 1 => self.index_of_id(id),
            _ => Some(0),
        }
    }

    pub fn sample_id<'a>(&'a self, record: Record<'a>) -> Option<SampleId<'a>> {
        Some(SampleId::of(record, &self.events[self.index_of(record)?].attribute))
    }

    /// Reads a name as perf wrote it before 2013, which finds its event by `config`.
    pub fn read_event_type(&mut self, mut entry: Cursor) -> Option<()> {
        let config = entry.u64()?;
        let event = self.events.iter_mut().find(|event| event.attribute.config == config && event.name.is_none())?;
        event.name = Some(String::from_utf8_lossy(entry.c_string()).into_owned());
        Some(())
    }

    /// Reads an `EVENT_UPDATE` record, by which a pipe names its events.
    pub fn read_update(&mut self, mut update: Cursor) -> Option<()> {
        let update_type = update.u64()?;
        let index = self.index_of_id(update.u64()?)?;
        if update_type == UPDATE_NAME {
            self.events[index].name = Some(String::from_utf8_lossy(update.c_string()).into_owned());
        }
        Some(())
    }

    /// Reads the `EVENT_DESC` feature. A description without a known id names the event at its own position.
    pub fn read_descriptions(&mut self, mut body: Cursor) -> Option<()> {
        let count = body.u32()?;
        let attribute_size = body.u32()?;
        for position in 0..count as usize {
            body.skip(attribute_size.into())?;
            let id_count = body.u32()?;
            let name = body.string()?;
            let ids = body.take(u64::from(id_count) * 8)?;
            let index = ids.words().find_map(|id| self.index_of_id(id)).unwrap_or(position);
            self.events.get_mut(index)?.name = Some(name).filter(|name| !name.is_empty());
        }
        Some(())
    }
}
