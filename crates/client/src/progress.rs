//! A bar on the terminal for work that takes a while.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const PAUSE: Duration = Duration::from_millis(300);

/// `done` counts bytes as `work` reads them. Nothing shows for quick work, or where standard error is no terminal.
pub fn with_progress<T>(name: &str, done: &AtomicU64, total: Option<u64>, work: impl FnOnce() -> T) -> T {
    let (finish, finished) = channel::<()>();
    let show = move || {
        let (template, mut bar) =
            (total.map_or("{msg} {decimal_bytes}", |_| "{msg} [{wide_bar}] {percent}%, {elapsed}"), None);
        while finished.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
            let style = ProgressStyle::with_template(template).expect("it is well-formed").progress_chars("=> ");
            let (bar, done) =
                (bar.get_or_insert_with(|| ProgressBar::new(total.unwrap_or(0)).with_style(style)), done.load(Relaxed));
            bar.set_position(done);
            bar.set_message(format!(
                "{} {name}",
                if total.is_some_and(|total| done >= total) { "naming the frames of" } else { "reading" }
            ));
        }
        bar.iter().for_each(ProgressBar::finish_and_clear);
    };
    std::thread::scope(|scope| {
        scope.spawn(show);
        let _finish = finish;
        work()
    })
}
