//! What is to be recorded, and the events that this takes.

use perf_event_open_sys::bindings as sys;

use super::event::{Attribute, attribute};
use super::{Abilities, IntelPt, hardware, record};

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    /// Mappings, forks, names and switches.
    Changes,
    Samples,
    WaitStacks,
    Flow,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub cpu_hz: Option<u32>,
    pub waits: bool,
    pub flow: Option<IntelPt>,
    pub abilities: Abilities,
}

impl Plan {
    pub fn period_ns(&self) -> Option<u64> {
        self.cpu_hz.map(|hz| 1_000_000_000 / u64::from(hz))
    }

    pub fn streams(&self) -> impl Iterator<Item = Stream> {
        let stacks = (self.waits && self.abilities.sees_kernel).then_some(Stream::WaitStacks);
        [Some(Stream::Changes), self.cpu_hz.map(|_| Stream::Samples), stacks, self.flow.map(|_| Stream::Flow)]
            .into_iter()
            .flatten()
    }

    pub fn attribute(&self, stream: Stream, cpu: u32, stack_bytes: usize) -> Attribute {
        let Plan { cpu_hz, waits, flow, abilities } = *self;
        let mut it;
        match stream {
            Stream::Changes => {
                it = attribute(sys::PERF_COUNT_SW_DUMMY);
                let kinds = [Attribute::set_mmap, Attribute::set_mmap2, Attribute::set_comm, Attribute::set_comm_exec];
                kinds.into_iter().for_each(|set| set(&mut it, 1));
                it.set_task(1);
                it.set_context_switch((waits || flow.is_some()).into());
                return it;
            }
            Stream::Flow => return flow.map(|flow| flow.attribute()).unwrap_or_default(),
            Stream::Samples if abilities.has_cycles => {
                it = hardware::cycles_on(cpu, hardware::DEVICES.as_ref());
                it.sample_freq = cpu_hz.unwrap_or(1).into();
                it.set_freq(1);
            }
            Stream::Samples => {
                it = attribute(sys::PERF_COUNT_SW_CPU_CLOCK);
                it.sample_period = self.period_ns().unwrap_or(0);
            }
            Stream::WaitStacks => {
                it = attribute(sys::PERF_COUNT_SW_CONTEXT_SWITCHES);
                it.sample_period = 1;
            }
        }
        it.sample_type |=
            u64::from(sys::PERF_SAMPLE_CALLCHAIN | sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER);
        it.sample_regs_user = record::REGISTERS;
        // Switches can be a hundred times as frequent as samples.
        it.sample_stack_user = if stream == Stream::Samples { stack_bytes } else { stack_bytes / 2 } as u32;
        it.set_exclude_callchain_user(1);
        it.set_exclude_callchain_kernel((stream == Stream::WaitStacks || !abilities.sees_kernel).into());
        it.set_exclude_kernel((!abilities.sees_kernel).into());
        it
    }
}
