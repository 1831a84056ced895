//! A service that loads its tables and then handles requests under an uneven load, while a shape adds its own blocks.
//!
//! A shape calls [`Service::tick`] in a loop. It gives times as shares of the recording and amounts as totals over the
//! recording, so that it looks alike in every variant. Its stacks begin at a handler, below the service's dispatcher.

use std::ops::Range;

use fastrand::Rng;
use memtrace_model::summary::{Ending, Exit};
use rustc_hash::FxHashMap;

use super::memory::Memory;
use super::variant::{Stop, Variant};
use crate::Trace;
use crate::tests::script::{Process, Recording, Script};

/// The mean size of the blocks that shapes deal in, so that 50 of them are 1 MB.
pub const ITEM_BYTES: u64 = 20_000;
/// The index of the first process.
const MAIN: usize = 0;
const DISPATCHER: &str = "main;run_server;event_loop;dispatch";
/// They share their wrappers with the shapes, as a program's functions do.
const REQUEST_STACKS: [&str; 8] = [
    "handle_get;read_request;buffer_new;xmalloc",
    "handle_get;render_reply;buffer_new;xmalloc",
    "handle_put;read_request;buffer_new;xmalloc",
    "handle_put;parse_headers;table_insert;xmalloc",
    "handle_login;parse_cookie;copy_string;xmalloc",
    "handle_query;plan_query;list_append;xmalloc",
    "handle_query;quote_name;copy_string;xmalloc",
    "handle_query;collect_rows;vector_grow;xrealloc",
];

/// A live block.
#[derive(Clone, Copy)]
pub struct Item {
    process: usize,
    index: usize,
}

struct ServiceProcess {
    process: Process,
    memory: Memory,
}

pub struct Service {
    pub rng: Rng,
    pub stop: Stop,
    script: Script,
    variant: Variant,
    processes: Vec<ServiceProcess>,
    /// The indexes of the processes that have not ended.
    running: Vec<usize>,
    /// The index of the process that allocates.
    current: usize,
    requests: Vec<Item>,
    /// The whole stacks, by the part from the handler on.
    stacks: FxHashMap<&'static str, String>,
    /// It is negative before an attach.
    tick: i64,
    /// The present load, with a mean of 1.
    load: f64,
}

impl Service {
    /// With `is_attached`, the service runs for as long before the recording as during it.
    pub fn start(variant: Variant, is_attached: bool, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let sample_bytes = variant.sample_bytes * variant.scale;
        let mut script = Script::new(Recording { sample_bytes, ..Recording::default() });
        script.sample_randomly(rng.fork());
        if is_attached {
            script.start_unrecorded();
        }
        let mut service = Self {
            rng,
            stop: if is_attached { Stop::Detach } else { variant.stop },
            processes: vec![ServiceProcess { process: script.process(), memory: Memory::default() }],
            script,
            variant,
            running: vec![MAIN],
            current: MAIN,
            requests: Vec::new(),
            stacks: FxHashMap::default(),
            tick: if is_attached { -i64::from(variant.ticks) } else { 0 },
            load: 1.0,
        };
        for _ in 0..40 {
            service.alloc_bytes("main;load_config;read_table;buffer_new;xmalloc", 400_000);
            service.alloc_bytes("main;load_routes;table_insert;xmalloc", 100_000);
        }
        service
    }

    /// Handles a tick's requests, and returns to the first process. Returns false when the recording is over.
    pub fn tick(&mut self) -> bool {
        self.handle_requests();
        for &index in &self.running {
            let ServiceProcess { process, memory } = &mut self.processes[index];
            let rss = memory.next_rss();
            if self.tick >= -1 {
                self.script.switch_to(*process);
                self.script.set_rss(rss);
            }
        }
        self.switch_to(MAIN);
        self.tick += 1;
        if self.tick == 0 {
            self.script.attach();
        } else if self.tick > 0 {
            self.script.advance((self.tick_ns() as f64 * (0.5 + self.rng.f64())) as u64);
        }
        self.tick < self.variant.ticks.into()
    }

    /// The share of the recording that has passed. It is negative before an attach.
    pub fn progress(&self) -> f64 {
        self.tick as f64 / f64::from(self.variant.ticks)
    }

    pub fn is_during(&self, shares: Range<f64>) -> bool {
        shares.contains(&self.progress())
    }

    /// Whether this is the first tick at or after `share` of the recording.
    pub fn has_reached(&self, share: f64) -> bool {
        self.tick == (share * f64::from(self.variant.ticks)).ceil() as i64
    }

    /// Whether a timer with this period, as a share of the recording, fires at this tick.
    pub fn is_due(&self, period: f64) -> bool {
        self.tick % (period * f64::from(self.variant.ticks)).round() as i64 == 0
    }

    /// This tick's part of events that follow the load, and of which a whole recording has about `total`.
    pub fn arrivals(&mut self, total: f64) -> usize {
        (total * self.load / f64::from(self.variant.ticks) + self.rng.f64()) as usize
    }

    /// Allocates this tick's part of `total` items.
    pub fn alloc_arrivals(&mut self, stack: &'static str, total: f64) -> Vec<Item> {
        let count = self.arrivals(total);
        self.alloc_many(stack, count)
    }

    pub fn alloc_many(&mut self, stack: &'static str, count: usize) -> Vec<Item> {
        (0..count).map(|_| self.alloc(stack)).collect()
    }

    pub fn alloc(&mut self, stack: &'static str) -> Item {
        let bytes = self.size_around(ITEM_BYTES);
        self.alloc_bytes(stack, bytes)
    }

    pub fn alloc_bytes(&mut self, stack: &'static str, bytes: u64) -> Item {
        let bytes = bytes * self.variant.scale;
        let stack = self.stacks.entry(stack).or_insert_with(|| whole_stack(stack));
        let block = self.script.alloc(stack, bytes);
        Item { process: self.current, index: self.processes[self.current].memory.add(block, bytes) }
    }

    /// Frees each item in its own process.
    pub fn free(&mut self, items: impl IntoIterator<Item = Item>) {
        for item in items {
            let ServiceProcess { process, memory } = &mut self.processes[item.process];
            self.script.switch_to(*process);
            self.script.free(memory.remove(item.index));
        }
        self.switch_to(self.current);
    }

    /// Maps pages directly, and writes to all of them.
    pub fn map(&mut self, stack: &'static str, bytes: u64) -> Range<u64> {
        let bytes = bytes * self.variant.scale;
        self.processes[self.current].memory.mapped_bytes += bytes;
        self.script.map(&whole_stack(stack), bytes)
    }

    pub fn unmap(&mut self, pages: Range<u64>) {
        self.processes[self.current].memory.mapped_bytes -= pages.end - pages.start;
        self.script.unmap(pages);
    }

    /// Starts a child of the first process, which takes its share of the requests. Returns its index.
    pub fn fork(&mut self, name: &str) -> usize {
        self.switch_to(MAIN);
        let child = ServiceProcess { process: self.script.fork(name), memory: self.processes[MAIN].memory.fork() };
        self.running.push(self.processes.len());
        self.processes.push(child);
        self.processes.len() - 1
    }

    pub fn switch_to(&mut self, process: usize) {
        self.current = process;
        self.script.switch_to(self.processes[process].process);
    }

    /// Ends a child, which frees nothing.
    pub fn end_child(&mut self, child: usize, ending: Ending) {
        self.switch_to(child);
        self.script.end_process(ending);
        self.running.retain(|&index| index != child);
        self.requests.retain(|request| request.process != child);
        self.switch_to(MAIN);
    }

    pub fn finish(mut self) -> Trace {
        let (exit, ending) = match self.stop {
            Stop::Detach => return self.script.finish(None),
            Stop::Exit | Stop::Shutdown => (Exit::Code(0), Ending::Exited),
            Stop::Signal(signal) => (Exit::Signal(signal), Ending::Killed { signal: Some(signal) }),
        };
        for index in self.running.clone().into_iter().rev() {
            self.switch_to(index);
            if matches!(self.stop, Stop::Shutdown) {
                self.script.free(self.processes[index].memory.remove_all());
                self.script.advance(self.tick_ns());
            }
            self.script.end_process(ending);
        }
        self.script.finish(Some(exit))
    }

    /// Lets the load drift, finishes some requests and begins others.
    fn handle_requests(&mut self) {
        let traffic = self.variant.traffic;
        // The load keeps 0.8 of its distance from the mean, and this jolt makes `unevenness` its standard deviation.
        let jolt = (self.rng.f64() * 2.0 - 1.0) * traffic.unevenness;
        self.load = (1.0 + (self.load - 1.0) * 0.8 + jolt).max(0.0);

        let is_finished = |_: &mut Item| self.rng.f64() < 1.0 / traffic.request_ticks;
        let finished: Vec<_> = self.requests.extract_if(.., is_finished).collect();
        self.free(finished);
        for _ in 0..self.arrivals(traffic.requests_per_tick * f64::from(self.variant.ticks)) {
            let process = self.running[self.rng.usize(..self.running.len())];
            self.switch_to(process);
            let stack = REQUEST_STACKS[self.rng.usize(..REQUEST_STACKS.len())];
            let bytes = self.size_around(traffic.request_bytes);
            let request = self.alloc_bytes(stack, bytes);
            self.requests.push(request);
        }
    }

    fn size_around(&mut self, mean_bytes: u64) -> u64 {
        self.rng.u64(mean_bytes / 4..=mean_bytes * 7 / 4)
    }

    fn tick_ns(&self) -> u64 {
        self.variant.length_ns / u64::from(self.variant.ticks)
    }
}

/// Puts the dispatcher above a handler's stack, and gives each function a line that depends on what it calls.
fn whole_stack(stack: &str) -> String {
    let stack = if stack.starts_with("main;") { stack.into() } else { format!("{DISPATCHER};{stack}") };
    let functions: Vec<_> = stack.split(';').collect();
    let with_line = |(depth, function): (usize, &&str)| {
        if function.starts_with("0x") || function.starts_with("libc!") {
            return function.to_string();
        }
        let callee = functions.get(depth + 1).unwrap_or(&"malloc");
        format!("{function}:{}", callee.bytes().map(u32::from).sum::<u32>())
    };
    functions.iter().enumerate().map(with_line).collect::<Vec<_>>().join(";")
}
