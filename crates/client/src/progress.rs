//! A progress bar on the terminal, for reading a trace.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const REDRAW_INTERVAL: Duration = Duration::from_millis(300);

/// Runs `work`, which counts the bytes that it has read in `bytes_read`. Nothing shows for quick work, or where
/// standard error is no terminal.
pub fn with_progress<T>(name: &str, bytes_read: &AtomicU64, total: Option<u64>, work: impl FnOnce() -> T) -> T {
    let (sender, receiver) = channel();
    std::thread::scope(|scope| {
        scope.spawn(move || draw_until_closed(&receiver, name, bytes_read, total));
        // Dropping the sender ends the drawing, also if `work` panics.
        let _sender = sender;
        work()
    })
}

fn draw_until_closed(channel: &Receiver<()>, name: &str, bytes_read: &AtomicU64, total: Option<u64>) {
    let mut bar = None;
    while channel.recv_timeout(REDRAW_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        let bar = bar.get_or_insert_with(|| new_bar(total));
        let position = bytes_read.load(Relaxed);
        let is_read = total.is_some_and(|total| position >= total);
        let activity = if is_read { "naming the frames of" } else { "reading" };
        bar.set_position(position);
        bar.set_message(format!("{activity} {name}"));
    }
    if let Some(bar) = bar {
        bar.finish_and_clear();
    }
}

fn new_bar(total: Option<u64>) -> ProgressBar {
    let template = if total.is_some() { "{msg} [{wide_bar}] {percent}%, {elapsed}" } else { "{msg} {decimal_bytes}" };
    let style = ProgressStyle::with_template(template).expect("the template is well-formed");
    ProgressBar::new(total.unwrap_or(0)).with_style(style.progress_chars("=> "))
}
