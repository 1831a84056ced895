//! What a perf.data says about its events and its machine: in sections of a file, or in records of a pipe.

use memtrace_model::diagnostic;
use memtrace_model::names::shell_word;
use memtrace_model::units;
use rustc_hash::FxHashMap;

use super::attribute::Attribute;
use super::bytes::Bytes;
use crate::builder::Builder;
use crate::{Error, Result};

const PIPE_HEADER_BYTES: u64 = 16;
const MAX_ATTRIBUTES: usize = 10_000;
const BUILD_ID_HAS_SIZE: u16 = 1 << 15;

#[derive(Default)]
pub struct Header {
    pub attributes: Vec<Attribute>,
    pub by_id: FxHashMap<u64, usize>,
    /// By path.
    pub build_ids: FxHashMap<Vec<u8>, String>,
    pub architecture: Option<String>,
    /// Such as `GenuineIntel,6,85,4`.
    pub cpu_id: String,
}

/// Where the records are.
pub struct Data {
    pub start: usize,
    pub end: usize,
    pub is_pipe: bool,
}

impl Header {
    pub fn read(file: Bytes, builder: &mut Builder) -> Result<(Self, Data)> {
        let length = file.rest.len();
        let short = || Error::Input(format!("it ends at byte {length}, inside perf's header or list of events"));
        let mut fields = file.at(8).ok_or_else(short)?;
        let (mut header, size) = (Self::default(), fields.u64().ok_or_else(short)?);
        if size == PIPE_HEADER_BYTES {
            return Ok((header, Data { start: size as usize, end: length, is_pipe: true }));
        }
        let entry_size = fields.u64().ok_or_else(short)?;
        if !(72..=4096).contains(&size) || !(64..=4096).contains(&entry_size) {
            return Err(Error::Input(format!(
                "perf's header gives impossible sizes at byte 8 ({size} and {entry_size})"
            )));
        }
        let mut entries = fields.section_of(file).ok_or_else(short)?;
        while let Some(mut entry) = entries.take(entry_size) {
            let attribute = entry.take(entry_size - 16).ok_or_else(short)?;
            header.add_attribute(attribute, entry.section_of(file).ok_or_else(short)?)?;
        }
        let (start, data_size) =
            fields.u64().zip(fields.u64()).filter(|(start, _)| *start <= length as u64).ok_or_else(short)?;
        if let Some(mut names) = fields.section_of(file) {
            std::iter::from_fn(|| names.take(72)).for_each(|entry| _ = header.take_event_type(entry));
        }

        let end = start.saturating_add(data_size);
        let is_killed = data_size == 0 && start < length as u64 && size > 72;
        if is_killed {
            builder.diagnose(
                diagnostic::TRUNCATED,
                "perf was killed before it finished the file, so the last samples and the header are missing",
            );
        } else if end > length as u64 {
            builder.diagnose(
                diagnostic::TRUNCATED,
                format!("the file ends at byte {length}, but its records go on to byte {end}"),
            );
        } else if size > 72 && header.read_features(fields, file, end, builder).is_none() {
            builder.diagnose(
                diagnostic::TRUNCATED,
                format!("the file ends at byte {length}, inside the header sections that follow the records"),
            );
        }
        let end = if is_killed { length } else { end.min(length as u64) as usize };
        Ok((header, Data { start: start as usize, end, is_pipe: false }))
    }

    fn read_features(&mut self, mut bitmap: Bytes, file: Bytes, table: u64, builder: &mut Builder) -> Option<()> {
        let mut sections = file.at(table)?;
        for (index, word) in (0..).zip(bitmap.take(32)?.words()) {
            for bit in (0..64).filter(|bit| word >> bit & 1 != 0) {
                self.take_feature(index * 64 + bit, sections.section_of(file)?, builder);
            }
        }
        Some(())
    }

    pub fn add_attribute(&mut self, attribute: Bytes, ids: Bytes) -> Result<()> {
        // Many entries may name the same long list of ids.
        let attribute =
            Attribute::parse(attribute).filter(|_| self.attributes.len() < MAX_ATTRIBUTES && ids.rest.len() <= 1 << 20);
        self.attributes.push(
            attribute
                .ok_or_else(|| Error::Input("an event's description is damaged, or there are over 10,000".into()))?,
        );
        self.by_id.extend(ids.words().map(|id| (id, self.attributes.len() - 1)));
        Ok(())
    }

    /// The index of the attribute that a record belongs to.
    pub fn attribute_of(&self, body: Bytes, is_sample: bool) -> Option<usize> {
        match self.attributes.first()?.id_in(body, is_sample) {
            // perf's own made-up records have id 0.
            Some(id) if id != 0 && self.attributes.len() > 1 => self.by_id.get(&id).copied(),
            _ => Some(0),
        }
    }

    /// Names from before 2013 go by the event's configuration.
    pub fn take_event_type(&mut self, mut entry: Bytes) -> Option<()> {
        let config = entry.u64()?;
        let attribute = self.attributes.iter_mut().find(|it| it.config == config && it.name.is_none())?;
        attribute.name = Some(String::from_utf8_lossy(entry.c_string()).into_owned());
        Some(())
    }

    pub fn take_event_update(&mut self, mut update: Bytes) -> Option<()> {
        const NAME: u64 = 2;
        let (kind, index) = (update.u64()?, *self.by_id.get(&update.u64()?)?);
        if kind == NAME {
            self.attributes[index].name = Some(String::from_utf8_lossy(update.c_string()).into_owned());
        }
        Some(())
    }

    pub fn take_build_id(&mut self, misc: u16, mut body: Bytes) -> Option<()> {
        body.u32()?;
        let id = body.take(24)?.rest;
        // Older perf pads a short id with zeros.
        let unpadded = || id[..20].iter().rposition(|&byte| byte != 0).map_or(0, |last| (last + 1).next_multiple_of(4));
        let length = if misc & BUILD_ID_HAS_SIZE != 0 { usize::from(id[20]).min(20) } else { unpadded() };
        self.build_ids.extend((length > 0).then(|| (body.c_string().into(), hex::encode(&id[..length]))));
        Some(())
    }

    /// A feature that does not parse is left out; none is needed for the figures.
    pub fn take_feature(&mut self, feature: u64, mut body: Bytes, builder: &mut Builder) -> Option<()> {
        match feature {
            2 => loop {
                let (_, misc, size) = (body.u32()?, body.u16()?, body.u16()?);
                self.take_build_id(misc, body.take(size.checked_sub(8)?.into())?);
            },
            3 => builder.add_fact("host", body.string()?),
            4 => builder.add_fact("kernel", body.string()?),
            5 => builder.add_fact("perf", body.string()?),
            6 => builder.add_fact("architecture", self.architecture.insert(body.string()?).clone()),
            7 => builder.add_fact(
                "CPUs",
                body.u32().zip(body.u32()).map(|(available, online)| format!("{online} online of {available}"))?,
            ),
            8 => builder.add_fact("CPU", body.string()?),
            9 => self.cpu_id = body.string()?,
            10 => builder.add_fact("host memory", units::bytes(body.u64()?.saturating_mul(1024))),
            11 => {
                let words: Option<Vec<_>> =
                    (0..body.u32()?).map(|_| body.string().map(|word| shell_word(&word))).collect();
                builder.set_command(words?.join(" "));
            }
            12 => {
                let (count, attribute_size) = (body.u32()?, body.u32()?);
                for position in 0..count as usize {
                    body.take(attribute_size.into())?;
                    let (id_count, name) = (body.u32()?, body.string()?);
                    let known = body.take(u64::from(id_count) * 8)?.words().find_map(|id| self.by_id.get(&id).copied());
                    self.attributes.get_mut(known.unwrap_or(position))?.name =
                        Some(name).filter(|name| !name.is_empty());
                }
            }
            _ => {}
        }
        Some(())
    }
}
