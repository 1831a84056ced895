//! What this machine has, and what it lets this user do.

use std::io;
use std::path::Path;

use anyhow::{Result, anyhow};
use perf_event_open_sys::bindings as sys;
use rustix::io::Errno;

use super::attribute::{Attribute, software_event};
use super::event::{CALLING_THREAD, Event};
use crate::{arch, procfs};

/// The folder in which the kernel describes each performance monitoring unit (PMU).
pub const DEVICES: &str = "/sys/bus/event_source/devices";
pub const KERNEL_REMEDY: &str = "run `sudo sysctl kernel.perf_event_paranoid=1`, or with CAP_PERFMON";

#[derive(Clone, Copy)]
pub struct Capabilities {
    /// Every CPU can count cycles, which few virtual machines allow.
    pub has_cycles: bool,
    /// Kernel time, kernel frames and stacks at a context switch all need the same permission.
    pub sees_kernel: bool,
}

impl Capabilities {
    /// Finds out by opening events, since capabilities, seccomp and security modules all have a say.
    pub fn probe() -> Result<Self> {
        let mut clock = software_event(sys::PERF_COUNT_SW_CPU_CLOCK);
        try_event(clock, None).map_err(|error| anyhow!(explain_refusal(&error)))?;
        let counts_cycles = |cpu| try_event(cycles_event(cpu, DEVICES.as_ref()), Some(cpu)).is_ok();
        let has_cycles = online_cpus().into_iter().all(counts_cycles);
        clock.set_exclude_kernel(0);
        Ok(Self { has_cycles, sees_kernel: try_event(clock, None).is_ok() })
    }

    /// perf's name for the event that CPU samples come from.
    pub fn event_name(self) -> &'static str {
        if self.has_cycles { "cycles" } else { "cpu-clock" }
    }
}

/// Opens the event for sampling, without ever enabling it.
fn try_event(mut attribute: Attribute, cpu: Option<u32>) -> io::Result<()> {
    attribute.sample_period = 1 << 24;
    attribute.set_disabled(1);
    Event::open(attribute, CALLING_THREAD, cpu).map(drop)
}

fn explain_refusal(error: &io::Error) -> String {
    let remedy = match (Errno::from_io_error(error), procfs::setting("kernel/perf_event_paranoid")) {
        (_, None) => "this kernel has no perf events; use one that was built with CONFIG_PERF_EVENTS".into(),
        (Some(Errno::ACCESS), Some(level @ 3..)) => format!("kernel.perf_event_paranoid is {level}; {KERNEL_REMEDY}"),
        _ => "a container's seccomp profile or a security module forbids it; start the container with \
              `--cap-add PERFMON`, or record from the host with --pid"
            .into(),
    };
    format!("CPU samples and waits need perf_event_open, which failed ({error}): {remedy}")
}

pub fn online_cpus() -> Vec<u32> {
    read_cpu_list("/sys/devices/system/cpu/online".as_ref()).unwrap_or_else(|| {
        // SAFETY: the call has no preconditions.
        let count = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
        (0..count as u32).collect()
    })
}

/// Reads a list such as `0-3,8`.
fn read_cpu_list(file: &Path) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in std::fs::read_to_string(file).ok()?.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

/// A hybrid CPU has a PMU for each kind of core, and an event counts only on its own kind. The upper half of `config`
/// chooses the PMU.
pub fn cycles_event(cpu: u32, devices: &Path) -> Attribute {
    let pmu_type = arch::perf::HYBRID_PMUS.iter().find_map(|name| {
        let pmu = devices.join(name);
        read_cpu_list(&pmu.join("cpus")).filter(|cpus| cpus.contains(&cpu))?;
        std::fs::read_to_string(pmu.join("type")).ok()?.trim().parse::<u64>().ok()
    });
    let mut cycles = software_event(sys::PERF_COUNT_HW_CPU_CYCLES);
    cycles.type_ = sys::PERF_TYPE_HARDWARE;
    cycles.config |= pmu_type.unwrap_or(0) << 32;
    cycles
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_core_of_a_hybrid_cpu_gets_its_own_cycle_event() {
        let devices = tempfile::tempdir().unwrap();
        assert_eq!(cycles_event(9, devices.path()).config, 0);
        for (name, kind, cpus) in [("cpu_core", "4\n", "0-3,12\n"), ("cpu_atom", "10\n", "4-11\n")] {
            std::fs::create_dir(devices.path().join(name)).unwrap();
            std::fs::write(devices.path().join(name).join("type"), kind).unwrap();
            std::fs::write(devices.path().join(name).join("cpus"), cpus).unwrap();
        }
        assert_eq!([0, 3, 4, 11, 12].map(|cpu| cycles_event(cpu, devices.path()).config >> 32), [4, 4, 10, 10, 4]);
    }
}
