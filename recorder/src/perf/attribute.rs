//! `perf_event_attr`, which tells the kernel what an event is to count and to write.

use memtrace_perf::{EventAttribute, sample_type};
use perf_event_open_sys::bindings as sys;
use rustix::time::ClockId;

pub type Attribute = sys::perf_event_attr;

/// A software event that needs no privilege, and gives each record a process, a thread, a time and an event id. All
/// our events start from this.
pub fn software_event(config: u32) -> Attribute {
    let mut attribute = Attribute {
        type_: sys::PERF_TYPE_SOFTWARE,
        config: config.into(),
        sample_type: sample_type::TID | sample_type::TIME | sample_type::ID,
        clockid: ClockId::Monotonic as i32,
        ..Attribute::default()
    };
    attribute.set_use_clockid(1);
    attribute.set_sample_id_all(1);
    attribute.set_exclude_kernel(1);
    attribute.set_exclude_hv(1);
    attribute
}

/// What the parser must know to read the event's records.
pub fn record_layout(attribute: &Attribute) -> EventAttribute {
    EventAttribute {
        sample_type: attribute.sample_type,
        sample_id_all: attribute.sample_id_all() != 0,
        sample_regs_user: attribute.sample_regs_user,
        ..EventAttribute::default()
    }
}
