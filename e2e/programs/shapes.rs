//! Loses one vector. All else that stays allocated is the standard library's own.

use std::collections::HashMap;
use std::hint::black_box;

#[derive(Default)]
struct Service {
    cache: HashMap<u64, String>,
    history: Vec<[u64; 16]>,
}

impl Service {
    #[inline(never)]
    fn look_up(&mut self, key: u64) {
        self.cache.insert(key % 50, "x".repeat(500));
    }

    #[inline(never)]
    fn record(&mut self, key: u64) {
        self.history.push([key; 16]);
    }
}

fn main() {
    let mut service = Service::default();
    println!("started");
    for key in 0..1000 {
        service.look_up(key);
        service.record(key);
    }
    std::mem::forget(black_box(service.history));
}
