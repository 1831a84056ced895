//! perf's "features": the optional parts of the header, which describe the machine, the command and the binaries.

use memtrace_model::names::shell_word;
use memtrace_model::units;
use memtrace_perf::sideband::BuildId;
use memtrace_perf::{Cursor, Record, RecordHeader};
use rustc_hash::FxHashMap;

use super::events::EventTable;
use crate::build::Builder;

// The features' numbers, named as perf's `HEADER_*`.
const BUILD_ID: u64 = 2;
const HOSTNAME: u64 = 3;
const OSRELEASE: u64 = 4;
const VERSION: u64 = 5;
const ARCH: u64 = 6;
const NRCPUS: u64 = 7;
const CPUDESC: u64 = 8;
const CPUID: u64 = 9;
const TOTAL_MEM: u64 = 10;
const CMDLINE: u64 = 11;
const EVENT_DESC: u64 = 12;

/// The features that reading the records depends on. The others only become facts of the trace.
#[derive(Default)]
pub struct Features {
    /// In hexadecimal, by path.
    pub build_ids: FxHashMap<Vec<u8>, String>,
    /// As `uname -m` prints it.
    pub architecture: Option<String>,
    /// The vendor, family, model and stepping, such as `GenuineIntel,6,85,4`.
    pub cpu_id: String,
}

impl Features {
    /// Returns `None` for a feature that does not parse. That is no error, since the figures need none of them.
    pub fn read(
        &mut self,
        feature: u64,
        mut body: Cursor,
        events: &mut EventTable,
        builder: &mut Builder,
    ) -> Option<()> {
        match feature {
            BUILD_ID => self.read_build_id_table(body)?,
            HOSTNAME => builder.metadata.add_fact("host", body.string()?),
            OSRELEASE => builder.metadata.add_fact("kernel", body.string()?),
            VERSION => builder.metadata.add_fact("perf", body.string()?),
            ARCH => {
                let architecture = body.string()?;
                builder.metadata.add_fact("architecture", architecture.clone());
                self.architecture = Some(architecture);
            }
            NRCPUS => {
                let available = body.u32()?;
                let online = body.u32()?;
                builder.metadata.add_fact("CPUs", format!("{online} online of {available}"));
            }
            CPUDESC => builder.metadata.add_fact("CPU", body.string()?),
            CPUID => self.cpu_id = body.string()?,
            TOTAL_MEM => builder.metadata.add_fact("host memory", units::bytes(body.u64()?.saturating_mul(1024))),
            CMDLINE => {
                let count = body.u32()?;
                let words: Vec<_> = (0..count).map(|_| Some(shell_word(&body.string()?))).collect::<Option<_>>()?;
                builder.metadata.set_command(words.join(" "));
            }
            EVENT_DESC => events.read_descriptions(body)?,
            _ => {}
        }
        Some(())
    }

    pub fn add_build_id(&mut self, record: Record) {
        if let Some(BuildId { id, path }) = BuildId::parse(record)
            && !id.is_empty()
        {
            self.build_ids.insert(path.into(), hex::encode(id));
        }
    }

    /// The table is a run of records like those of a pipe.
    fn read_build_id_table(&mut self, mut table: Cursor) -> Option<()> {
        while let Some(header) = RecordHeader::read(&mut table) {
            self.add_build_id(Record { kind: header.kind, misc: header.misc, body: table.take(header.body_size()?)? });
        }
        Some(())
    }
}
