//! Sets up Intel PT from what the kernel's driver says of this CPU.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use memtrace_format::FlowSetup;

use super::event::{Attribute, attribute};

#[derive(Clone, Copy)]
pub struct IntelPt {
    kind: u32,
    pub setup: FlowSetup,
    pub buffer_bytes: usize,
    pub is_streaming: bool,
}

/// The allowed value, out of a mask of them, that is nearest to the wanted one.
fn nearest(allowed: u64, wanted: u64) -> Option<u64> {
    (0..16).filter(|value| allowed >> value & 1 != 0).min_by_key(|value: &u64| value.abs_diff(wanted))
}

/// Family, model and stepping, with their extensions.
fn cpu_identity(signature: u32) -> [u32; 3] {
    let field = |shift: u32, mask: u32| signature >> shift & mask;
    [
        field(8, 15) + if field(8, 15) == 15 { field(20, 255) } else { 0 },
        field(16, 15) << 4 | field(4, 15),
        field(0, 15),
    ]
}

impl IntelPt {
    pub fn find(devices: &Path, buffer_bytes: u64, is_streaming: bool) -> Result<Self> {
        let text = |name: &str| {
            std::fs::read_to_string(devices.join("intel_pt").join(name)).ok().map(|it| it.trim().to_owned())
        };
        let kind = text("type").and_then(|kind| kind.parse().ok()).context(
            "this machine has no Intel PT: it takes an Intel CPU from 2015 or later, and few virtual machines pass it on. \
             `--flow step --flow-function NAME` traces calls on any CPU, and --cpu samples them",
        )?;
        ensure!((64 << 10..=1 << 30).contains(&buffer_bytes), "choose a --flow-buffer between 64KiB and 1GiB");
        let capability =
            |name: &str| text(&format!("caps/{name}")).and_then(|it| u64::from_str_radix(&it, 16).ok()).unwrap_or(0);
        let allowed = |feature: &str, values: &str, wanted| {
            nearest(capability(values), wanted).filter(|_| capability(feature) != 0)
        };
        let mtc_period = allowed("mtc", "mtc_periods", 3);
        // Cycle counts date each call, but make a stream several times as large.
        let cycles = allowed("psb_cyc", "cycle_thresholds", 1).filter(|_| !is_streaming);
        let settings = [
            ("pt", Some(1)),
            ("branch", Some(1)),
            ("tsc", Some(1)),
            // A return with its address can be followed after a gap, or a switch of threads.
            ("noretcomp", Some(1)),
            ("mtc", mtc_period.map(|_| 1)),
            ("mtc_period", mtc_period),
            ("cyc", cycles.map(|_| 1)),
            ("cyc_thresh", cycles),
            ("psb_period", allowed("psb_cyc", "psb_periods", 3)),
        ];
        let place = |(name, value): (&str, Option<u64>)| {
            let first_bit =
                text(&format!("format/{name}"))?.strip_prefix("config:")?.split('-').next()?.parse().ok()?;
            value?.checked_shl(first_bit)
        };
        let ratio = text("tsc_art_ratio")
            .and_then(|it| it.split(':').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>());
        let setup = FlowSetup {
            is_stepped: false,
            cpu: cpu_identity(signature()),
            mtc_period: mtc_period.unwrap_or(0) as u32,
            tsc_ratio: ratio.and_then(|ratio| ratio.try_into().ok()).unwrap_or_default(),
            nominal_ratio: text("max_nonturbo_ratio").and_then(|it| it.parse().ok()).unwrap_or(0),
            control: settings.into_iter().filter_map(place).sum(),
        };
        Ok(Self { kind, setup, buffer_bytes: buffer_bytes.next_power_of_two() as usize, is_streaming })
    }

    pub fn attribute(&self) -> Attribute {
        let mut it = attribute(0);
        (it.type_, it.config, it.sample_period) = (self.kind, self.setup.control, 1);
        it
    }
}

#[allow(unused_unsafe, reason = "it is safe only from Rust 1.94 on")]
fn signature() -> u32 {
    // SAFETY: every x86-64 has the instruction.
    unsafe { std::arch::x86_64::__cpuid(1) }.eax
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMATS: &str = "format/pt=config:0 format/cyc=config:1 format/mtc=config:9 format/tsc=config:10 \
        format/noretcomp=config:11 format/branch=config:13 format/mtc_period=config:14-17 \
        format/cyc_thresh=config:19-22 format/psb_period=config:24-27";
    const SKYLAKE: &str = "type=8 caps/mtc=1 caps/mtc_periods=249 caps/psb_cyc=1 caps/cycle_thresholds=3fff \
        caps/psb_periods=3f max_nonturbo_ratio=34 tsc_art_ratio=284:2";
    const BROADWELL: &str =
        "type=7 caps/mtc=0 caps/mtc_periods=0 caps/psb_cyc=0 max_nonturbo_ratio=22 tsc_art_ratio=0:0";

    fn find(machine: &str, is_streaming: bool) -> IntelPt {
        let devices = tempfile::tempdir().unwrap();
        for (name, content) in FORMATS.split(' ').chain(machine.split(' ')).map(|file| file.split_once('=').unwrap()) {
            let path = devices.path().join("intel_pt").join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{content}\n")).unwrap();
        }
        IntelPt::find(devices.path(), 3 << 20, is_streaming).unwrap()
    }

    #[test]
    fn the_event_asks_only_for_what_the_cpu_has() {
        let (stream, snapshot, old) = (find(SKYLAKE, true), find(SKYLAKE, false), find(BROADWELL, false));
        // perf's own choice on such a CPU is 0x300e601, without noretcomp.
        assert_eq!([stream, snapshot, old].map(|it| it.attribute().config), [0x300_ee01, 0x308_ee03, 0x2c01]);
        assert_eq!([stream, old].map(|it| it.attribute().type_), [8, 7]);
        assert_eq!((stream.setup.mtc_period, stream.setup.tsc_ratio, stream.setup.nominal_ratio), (3, [284, 2], 34));
        assert_eq!((stream.buffer_bytes, stream.attribute().exclude_kernel()), (4 << 20, 1));
    }

    #[test]
    fn the_model_has_its_extension() {
        assert_eq!([0x506e3, 0x400f01].map(cpu_identity), [[6, 94, 3], [19, 0, 1]]);
    }
}
