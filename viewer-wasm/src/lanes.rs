//! One lane for each thread: when it ran, and when it was blocked.

use memtrace_model::timeline::{Lanes, ThreadLane};
use serde::Serialize;
use wasm_bindgen::prelude::*;

use crate::axis::Axis;
use crate::json;
use crate::painter::Painter;

const LANE_HEIGHT: f64 = 17.0;
const BAR_HEIGHT: f64 = 13.0;

/// Shares are percent.
#[derive(Serialize)]
struct Reading<'a> {
    pid: u32,
    tid: u32,
    name: &'a str,
    running: Option<u8>,
    blocked: Option<u8>,
}

#[wasm_bindgen]
pub struct LanesChart {
    data: Lanes,
}

#[wasm_bindgen]
impl LanesChart {
    #[wasm_bindgen(constructor)]
    pub fn new(lanes: &str) -> Result<Self, JsError> {
        Ok(Self { data: serde_json::from_str(lanes)? })
    }

    pub fn height(&self) -> f64 {
        (self.data.threads.len() + usize::from(self.note().is_some())) as f64 * LANE_HEIGHT
    }

    /// `null` where there is no lane.
    #[wasm_bindgen(js_name = readingAt)]
    pub fn reading_at(&self, time_ns: f64, y: f64) -> String {
        let step = ((time_ns - self.data.start_ns as f64) / self.data.step_ns as f64) as usize;
        let at = |shares: &Vec<u8>| shares.get(step).or(shares.last()).copied();
        json(&self.data.threads.get((y / LANE_HEIGHT) as usize).map(
            |ThreadLane { pid, tid, name, running, blocked }| Reading {
                pid: *pid,
                tid: *tid,
                name,
                running: at(running),
                blocked: blocked.as_ref().and_then(at),
            },
        ))
    }

    pub fn draw(&self, painter: Painter, axis: &Axis) {
        axis.draw_ticks(&painter, 0.0, painter.height);
        for (index, lane) in self.data.threads.iter().enumerate() {
            let top = index as f64 * LANE_HEIGHT + (LANE_HEIGHT - BAR_HEIGHT) / 2.0;
            let (tid, middle) = (lane.tid.to_string(), top + BAR_HEIGHT / 2.0);
            painter.text("muted", "right", &tid, axis.left - 8.0, middle);
            let name_room = [0.0, top, (axis.left - 12.0 - painter.width_of(&tid)).max(0.0), BAR_HEIGHT];
            painter.clipped(name_room, || painter.text("text", "left", &lane.name, 12.0, middle));

            let blocked = |step: usize| lane.blocked.as_ref().and_then(|shares| shares.get(step)).copied().unwrap_or(0);
            let both =
                lane.running.iter().enumerate().map(|(step, running)| running.saturating_add(blocked(step)).min(100));
            painter.clipped([axis.left, top, axis.width, BAR_HEIGHT], || {
                self.draw_shares(&painter, axis, "blocked", both, top + BAR_HEIGHT);
                self.draw_shares(&painter, axis, "running", lane.running.iter().copied(), top + BAR_HEIGHT);
            });
        }
        axis.draw_marks(&painter, painter.height);
        if let Some(note) = self.note() {
            painter.text("muted", "left", &note, axis.left + 4.0, self.height() - LANE_HEIGHT / 2.0);
        }
    }
}

impl LanesChart {
    fn note(&self) -> Option<String> {
        match self.data.omitted {
            0 if self.data.threads.is_empty() => Some("No thread was seen in this range".into()),
            0 => None,
            count => Some(format!("{count} more, which ran less; choose a process or a thread to see them")),
        }
    }

    fn draw_shares(&self, painter: &Painter, axis: &Axis, color: &str, shares: impl Iterator<Item = u8>, base_y: f64) {
        let x_of = |step: usize| axis.x_of(self.data.start_ns as f64 + step as f64 * self.data.step_ns as f64);
        // A step with anything at all stays visible.
        let y_of = |share: u8| base_y - if share == 0 { 0.0 } else { (f64::from(share) / 100.0 * BAR_HEIGHT).max(1.5) };
        let corners = |(step, share)| [(x_of(step), y_of(share)), (x_of(step + 1), y_of(share))];
        painter.area(color, 1.0, &shares.enumerate().flat_map(corners).collect::<Vec<_>>(), base_y);
    }
}
