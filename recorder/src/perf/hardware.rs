//! What this machine has, and what it lets this user do.

use std::io;
use std::path::Path;

use anyhow::{Result, anyhow};
use perf_event_open_sys::bindings as sys;

use super::event::{Attribute, Event, attribute};
use crate::procfs::setting;

pub const DEVICES: &str = "/sys/bus/event_source/devices";
pub const KERNEL_REMEDY: &str = "run `sudo sysctl kernel.perf_event_paranoid=1`, or with CAP_PERFMON";

/// Parses a list such as `0-3,8`.
fn cpus_in(file: &Path) -> Option<Vec<u32>> {
    let run = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    let runs = std::fs::read_to_string(file).ok()?.trim().split(',').map(run).collect::<Option<Vec<_>>>()?;
    Some(runs.into_iter().flatten().collect())
}

pub fn online_cpus() -> Vec<u32> {
    // SAFETY: it has no preconditions.
    let counted = || (0..unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as u32).collect();
    cpus_in("/sys/devices/system/cpu/online".as_ref()).unwrap_or_else(counted)
}

/// A hybrid CPU has a PMU for each kind of core, and an event counts only on its own kind.
pub fn cycles_on(cpu: u32, devices: &Path) -> Attribute {
    let pmu_type = |name: &str| {
        cpus_in(&devices.join(name).join("cpus")).filter(|cpus| cpus.contains(&cpu))?;
        std::fs::read_to_string(devices.join(name).join("type")).ok()?.trim().parse::<u64>().ok()
    };
    let mut cycles = attribute(sys::PERF_COUNT_HW_CPU_CYCLES);
    cycles.type_ = sys::PERF_TYPE_HARDWARE;
    cycles.config |= ["cpu_core", "cpu_atom", "cpu_lowpower"].into_iter().find_map(pmu_type).unwrap_or(0) << 32;
    cycles
}

#[derive(Clone, Copy)]
pub struct Abilities {
    pub has_cycles: bool,
    /// Kernel time, kernel frames and stacks at a context switch all need the same permission.
    pub sees_kernel: bool,
}

impl Abilities {
    /// Tries, since capabilities, seccomp and security modules all have a say.
    pub fn probe() -> Result<Self> {
        let attempt = |mut attribute: Attribute, cpu| {
            attribute.sample_period = 1 << 24;
            attribute.set_disabled(1);
            Event::open(attribute, 0, cpu)
        };
        let mut clock = attribute(sys::PERF_COUNT_SW_CPU_CLOCK);
        attempt(clock, None).map_err(|error| anyhow!(explain(&error)))?;
        clock.set_exclude_kernel(0);
        let has_cycles =
            online_cpus().into_iter().all(|cpu| attempt(cycles_on(cpu, DEVICES.as_ref()), Some(cpu)).is_ok());
        Ok(Self { has_cycles, sees_kernel: attempt(clock, None).is_ok() })
    }

    pub fn event_name(self) -> &'static str {
        if self.has_cycles { "cycles" } else { "cpu-clock" }
    }
}

fn explain(error: &io::Error) -> String {
    let level = setting("kernel/perf_event_paranoid");
    let remedy = match (error.raw_os_error(), level) {
        (_, None) => "this kernel has no perf events; use one that was built with CONFIG_PERF_EVENTS".into(),
        (Some(libc::EACCES), Some(level @ 3..)) => format!("kernel.perf_event_paranoid is {level}; {KERNEL_REMEDY}"),
        _ => "a container's seccomp profile or a security module forbids it; start the container with \
              `--cap-add PERFMON`, or record from the host with --pid"
            .into(),
    };
    format!("CPU samples and waits need perf_event_open, which failed ({error}): {remedy}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_core_of_a_hybrid_cpu_gets_its_own_cycle_event() {
        let devices = tempfile::tempdir().unwrap();
        assert_eq!(cycles_on(9, devices.path()).config, 0);
        for (name, kind, cpus) in [("cpu_core", "4\n", "0-3,12\n"), ("cpu_atom", "10\n", "4-11\n")] {
            std::fs::create_dir(devices.path().join(name)).unwrap();
            std::fs::write(devices.path().join(name).join("type"), kind).unwrap();
            std::fs::write(devices.path().join(name).join("cpus"), cpus).unwrap();
        }
        assert_eq!([0, 3, 4, 11, 12].map(|cpu| cycles_on(cpu, devices.path()).config >> 32), [4, 4, 10, 10, 4]);
    }
}
