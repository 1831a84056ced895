//! pprof's protocol buffer. Its tables may come in any order, so one pass reads them and a second the samples.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use memtrace_model::diagnostic;
use memtrace_model::metric::Metric;
use memtrace_model::stacks;
use memtrace_model::units::{Unit, counted};
use prost::Message;
use prost::encoding::decode_varint;
use rustc_hash::{FxHashMap, FxHashSet};

use super::importer::Importer;
use super::input::Source;
use crate::build::{Builder, EventId};
use crate::error::{Error, Result};
use crate::pprof_messages::{Function, Location, Mapping, Sample, ValueType, field};
use crate::profile::{LocationId, Module, NamedFrame, StackId, TRUNCATED};
use crate::symbolize::SymbolSource;
use memtrace_binaries::demangle::demangle;

pub const IMPORTER: Importer = Importer { name: "pprof", recognises, read };

const MAX_SAMPLE_TYPES: usize = 1000;
const MAX_TABLE_ENTRIES: usize = 50_000_000;
/// One sample or location; decoded, it can be many times as large.
const MAX_MESSAGE: usize = 16 << 20;

struct Field<'a> {
    offset: usize,
    number: u32,
    bytes: &'a [u8],
    value: u64,
}

enum Fault {
    Cut,
    Invalid(usize),
}

impl Field<'_> {
    fn decode<M: Message + Default>(&self) -> Result<M> {
        let error = |cause: String| Error::Input(format!("the field at byte {} is damaged: {cause}", self.offset));
        if self.bytes.len() > MAX_MESSAGE {
            return Err(error("it is over 16 MiB long".into()));
        }
        M::decode(self.bytes).map_err(|cause| error(cause.to_string()))
    }
}

/// Ends after the first fault.
fn fields(all: &[u8]) -> impl Iterator<Item = Result<Field<'_>, Fault>> {
    let mut rest = all;
    let mut next = move || {
        let (offset, mut input) = (all.len() - rest.len(), std::mem::take(&mut rest));
        let mut varint = || {
            let is_near_end = input.len() < 10;
            decode_varint(&mut input).map_err(|_| if is_near_end { Fault::Cut } else { Fault::Invalid(offset) })
        };
        let key = varint()?;
        let (number, has_bytes) = (u32::try_from(key >> 3).unwrap_or(0), key & 7 == 2);
        let is_message = number <= field::STRING || number == field::PERIOD_TYPE;
        if number == 0 || !(has_bytes || (key & 7 == 0 && !is_message)) {
            return Err(Fault::Invalid(offset));
        }
        let value = varint()?;
        let length = if has_bytes { usize::try_from(value).unwrap_or(usize::MAX) } else { 0 };
        let bytes = input.split_off(..length).ok_or(Fault::Cut)?;
        rest = input;
        Ok((Field { offset, number, bytes, value }, rest.is_empty()))
    };
    let mut is_done = all.is_empty();
    std::iter::from_fn(move || {
        let result = (!is_done).then(&mut next)?;
        is_done = result.as_ref().map_or(true, |(_, is_last)| *is_last);
        Some(result.map(|(field, _)| field))
    })
}

/// There is no magic number, so all of the head must parse, and it must not be text.
fn recognises(head: &[u8]) -> bool {
    let is_plausible = |field: &Field| match field.number {
        field::SAMPLE_TYPE => field.decode::<ValueType>().is_ok(),
        field::SAMPLE => field.decode::<Sample>().is_ok(),
        number => number <= field::LAST,
    };
    let mut whole_fields = 0;
    let parses = fields(head).all(|field| match field {
        Ok(field) => {
            whole_fields += 1;
            is_plausible(&field)
        }
        Err(fault) => matches!(fault, Fault::Cut),
    });
    parses && whole_fields >= 2 && head.iter().take(256).any(|&byte| byte < b'\t')
}

#[derive(Default)]
struct Tables<'a> {
    sample_types: Vec<ValueType>,
    default_type: u64,
    strings: Vec<&'a [u8]>,
    mappings: FxHashMap<u64, Mapping>,
    functions: FxHashMap<u64, Function>,
    locations: FxHashMap<u64, Location>,
    /// Kind and id of what is used but not defined.
    undefined: FxHashSet<(u32, u64)>,
}

impl<'a> Tables<'a> {
    fn read(all: &'a [u8], builder: &mut Builder) -> Result<Self> {
        let mut tables = Self::default();
        for field in fields(all) {
            let field = match field {
                Ok(field) => field,
                Err(Fault::Invalid(offset)) => {
                    return Err(Error::Input(format!("byte {offset} starts no field of a profile")));
                }
                Err(Fault::Cut) => {
                    builder.metadata.diagnose(
                        diagnostic::TRUNCATED,
                        format!("the profile ends in the middle of a field, at byte {}", all.len()),
                    );
                    break;
                }
            };
            match field.number {
                field::SAMPLE_TYPE => tables.sample_types.push(field.decode()?),
                field::STRING => tables.strings.push(field.bytes),
                field::MAPPING => _ = field.decode().map(|it: Mapping| tables.mappings.insert(it.id, it))?,
                field::FUNCTION => _ = field.decode().map(|it: Function| tables.functions.insert(it.id, it))?,
                field::LOCATION => _ = field.decode().map(|it: Location| tables.locations.insert(it.id, it))?,
                field::DEFAULT_SAMPLE_TYPE => tables.default_type = field.value,
                field::DURATION_NANOS => builder.metadata.set_duration((field.value as i64).max(0) as u64),
                field::TIME_NANOS if field.value as i64 > 0 => {
                    let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(field.value);
                    builder.metadata.add_fact("started", humantime::format_rfc3339_seconds(started).to_string());
                }
                _ => {}
            }
            if tables.sample_types.len() > MAX_SAMPLE_TYPES || tables.strings.len() > MAX_TABLE_ENTRIES {
                return Err(Error::Input(format!(
                    "by byte {} it has over 1,000 sample types or 50 million strings",
                    field.offset
                )));
            }
        }
        Ok(tables)
    }

    fn string(&mut self, index: u64) -> Cow<'a, str> {
        let found = usize::try_from(index).ok().and_then(|index| self.strings.get(index).copied());
        self.undefined.extend(found.is_none().then_some((field::STRING, index)));
        String::from_utf8_lossy(found.unwrap_or_default())
    }

    fn declare_events(&mut self, builder: &mut Builder) -> Vec<EventId> {
        let types = std::mem::take(&mut self.sample_types);
        // pprof's default is the last.
        let preferred = types.iter().position(|it| it.name == self.default_type && it.name != 0);
        builder.metadata.contents.preferred_event = preferred.or(types.len().checked_sub(1));
        let mut declare = |sample_type: &ValueType| {
            let name = Some(self.string(sample_type.name)).filter(|name| !name.is_empty()).unwrap_or("unnamed".into());
            let unit = self.string(sample_type.unit);
            match &*unit {
                "nanoseconds" => builder.declare_event(
                    &name,
                    if name == "cpu" { Metric::CpuTime.name() } else { &name },
                    Unit::Nanoseconds,
                ),
                "bytes" => builder.declare_event(&name, &name, Unit::Bytes),
                other => {
                    builder.metadata.add_fact(&format!("unit of {name}"), if other == "count" { "" } else { other });
                    builder.declare_event(&name, &name, Unit::Count)
                }
            }
        };
        types.iter().map(&mut declare).collect()
    }

    fn location(&mut self, id: u64, builder: &mut Builder) -> LocationId {
        let location = self.locations.remove(&id).unwrap_or_else(|| {
            self.undefined.insert((field::LOCATION, id));
            Location::default()
        });
        let mut frames = Vec::new();
        for line in location.lines.iter().rev() {
            let function = self
                .functions
                .get(&line.function)
                .map(|it| (if it.name == 0 { it.system_name } else { it.name }, it.file));
            self.undefined
                .extend((function.is_none() && line.function != 0).then_some((field::FUNCTION, line.function)));
            let (name, file) = function.unwrap_or_default();
            let name = self.string(name);
            let name =
                if name.starts_with("_Z") || name.starts_with("_R") { demangle(name.as_bytes()).into() } else { name };
            frames.extend((!name.is_empty()).then(|| (name, self.string(file), line.line.try_into().unwrap_or(0))));
        }
        if matches!(&frames[..], [(name, ..)] if name == stacks::TRUNCATED) {
            return TRUNCATED;
        }
        let mapping = self.mappings.get(&location.mapping);
        let (path, id, is_symbolized) = mapping.map_or((0, 0, true), |it| (it.path, it.build_id, it.has_functions));
        let address =
            mapping.map_or(location.address, |it| location.address.wrapping_sub(it.start).wrapping_add(it.file_offset));
        let id = Some(self.string(id).to_lowercase()).filter(|id| memtrace_binaries::is_valid_id(id));
        let module = Module { id, is_symbolized, uses_file_offsets: true, ..Module::at(self.string(path).as_bytes()) };
        let module =
            if module.path.as_os_str().is_empty() { Default::default() } else { builder.tables.intern_module(module) };
        let frames = frames.iter().map(|(function, file, line)| NamedFrame { function, file: Some(file), line: *line });
        builder.tables.intern_location(module, address, frames)
    }
}

fn read(source: &mut Source, builder: &mut Builder, _: &mut dyn SymbolSource) -> Result<()> {
    let all = source.map()?;
    let mut tables = Tables::read(&all, builder)?;
    let (thread, events) = (builder.add_sole_thread(), tables.declare_events(builder));
    let mut locations = FxHashMap::default();
    for field in fields(&all).flatten().filter(|field| field.number == field::SAMPLE) {
        let sample: Sample = field.decode()?;
        if sample.values.len() != events.len() {
            let (values, types) =
                (counted(sample.values.len() as u64, "value"), counted(events.len() as u64, "sample type"));
            return Err(Error::Input(format!("the sample at byte {} has {values} for {types}", field.offset)));
        }
        let stack = sample.locations.iter().rev().fold(StackId(0), |parent, &id| {
            let location = *locations.entry(id).or_insert_with(|| tables.location(id, builder));
            builder.tables.intern_stack(parent, location)
        });
        let site = builder.site(thread, stack);
        events.iter().zip(sample.values).for_each(|(&event, value)| builder.add_sample(event, site, value.into()));
        builder.check_limits()?;
    }
    if !tables.undefined.is_empty() {
        let count = counted(tables.undefined.len() as u64, "name");
        builder.metadata.diagnose(
            diagnostic::UNDEFINED_NAMES,
            format!("the profile lacks {count} or locations that it uses; it may be cut"),
        );
    }
    Ok(())
}
