//! Counts the stepped instructions, which are the clock of such a trace, and shows the progress.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::{Duration, Instant};

use memtrace_model::units::count;

/// Names a file for the thread and address of every instruction, against which tests check the decoders.
const LOG: &str = "MEMTRACE_STEP_LOG";
const REPORT_INTERVAL: Duration = Duration::from_secs(3);

pub struct Tally {
    pub steps: u64,
    pub limit: u64,
    reported: Instant,
    log: Option<BufWriter<File>>,
}

impl Tally {
    pub fn new(limit: u64) -> Self {
        let log = std::env::var_os(LOG).and_then(|path| File::create(path).ok()).map(BufWriter::new);
        Self { steps: 0, limit, reported: Instant::now(), log }
    }

    pub fn add(&mut self, tid: u32, address: u64) {
        self.steps += 1;
        self.log.iter_mut().for_each(|log| _ = writeln!(log, "{tid} {address:x}"));
        if self.steps.is_multiple_of(1024) && self.reported.elapsed() > REPORT_INTERVAL {
            self.reported = Instant::now();
            crate::console::say(&format!(
                "stepped {} of at most {} instructions",
                count(self.steps),
                count(self.limit)
            ));
        }
    }
}
