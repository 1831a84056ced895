//! What the file says of control flow besides the packets: whose they are, and through which code they lead.

use std::ops::Range;

use memtrace_binaries::own_vdso;
use memtrace_format::Record;
use object::Object;

use super::binaries::build_id_of;
use super::transcript::Transcript;
use crate::code::{Atlas, Region, Role};
use crate::procfs;

const MAX_RECORD: usize = 256 << 10;

impl Transcript {
    pub fn tell_mapping(
        &mut self,
        (pid, tid): (u32, u32),
        time: u64,
        range: &Range<u64>,
        region: Region,
        atlas: &Atlas,
    ) {
        let code = &atlas.codes[region.code];
        let (id, file, content) = match code.role {
            Role::Generated => return,
            Role::Vdso => (
                object::File::parse(own_vdso()).ok().and_then(|elf| elf.build_id().ok()?).map(hex::encode),
                None,
                own_vdso(),
            ),
            _ => code.open(tid).map_or((None, None, &[][..]), |file| (build_id_of(&file), Some(file), &[][..])),
        };
        let (module, thread) =
            (self.module_of_file(code.path.clone(), id, file, Some(pid)), self.thread_in_roster(pid, tid));
        let (start, length, offset) = (range.start, range.end - range.start, range.start.wrapping_add(region.shift));
        self.record_by(thread, Record::FlowMapping { time, start, length, offset, module, content: content.into() });
    }

    /// From `time` on, a CPU's stream is about this thread.
    pub fn switch_stream(&mut self, (pid, tid): (u32, u32), stream: u32, time: u64, atlas: &Atlas) {
        let image = self.roster.entry(pid).or_default();
        if !std::mem::replace(&mut image.is_told, true) {
            image
                .space
                .clone()
                .iter()
                .for_each(|(range, region)| self.tell_mapping((pid, tid), time, range, *region, atlas));
        }
        let thread = self.thread_in_roster(pid, tid);
        self.record_by(thread, Record::FlowContext { time, stream, is_running: true });
    }

    /// A stream that is one stepped thread's for good.
    pub fn begin_stream(&mut self, (pid, tid): (u32, u32), stream: u32) {
        self.roster.entry(pid).or_default().command = procfs::command_line(tid).unwrap_or_default();
        self.task(pid, pid);
        let thread = self.thread_in_roster(pid, tid);
        self.record_by(thread, Record::FlowContext { time: 0, stream, is_running: true });
    }

    pub fn add_packets(&mut self, stream: u32, mut follows_loss: bool, bytes: &[u8]) {
        *self.totals.packet_bytes.get_or_insert(0) += bytes.len() as u64;
        for part in bytes.chunks(MAX_RECORD).chain((bytes.is_empty() && follows_loss).then_some(bytes)) {
            self.record(Record::FlowData {
                stream,
                follows_loss: std::mem::take(&mut follows_loss),
                packets: part.into(),
            });
            self.flush_if_full();
        }
    }
}
