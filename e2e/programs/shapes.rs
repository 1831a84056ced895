//! A service whose history doubles for as long as it runs, beside a bounded cache. With an argument it is healthy.

use std::collections::HashMap;
use std::hint::black_box;
use std::time::{Duration, Instant};

#[derive(Default)]
struct Service {
    cache: HashMap<u64, String>,
    history: Vec<[u64; 16]>,
}

impl Service {
    #[inline(never)]
    fn look_up(&mut self, key: u64) {
        self.cache.insert(key % 5000, "x".repeat(500));
    }

    #[inline(never)]
    fn record(&mut self, key: u64) {
        self.history.push([key; 16]);
    }
}

fn main() {
    let (mut service, start, is_healthy) = (Service::default(), Instant::now(), std::env::args().len() > 1);
    println!("started");
    for key in 0..45_000 {
        service.look_up(key);
        if !is_healthy {
            service.record(key);
        }
        if key % 150 == 0 {
            std::thread::sleep(Duration::from_micros(key * 35).saturating_sub(start.elapsed()));
        }
    }
    black_box(&service);
}
