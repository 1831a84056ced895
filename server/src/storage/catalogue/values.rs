//! How the catalogue writes times, progress and text.

use std::time::{Duration, SystemTime};

/// The longest text that may be part of a key, in bytes. PostgreSQL allows 2,700 for all the parts of one.
pub const MAX_KEY_LENGTH: usize = 1200;
/// A job's progress is counted in thousandths.
pub const FULL_PROGRESS: i64 = 1000;

/// Microseconds since 1970, by this machine's clock.
pub fn now_us() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64)
}

pub fn to_rfc3339(time_us: i64) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_micros(time_us as u64)).to_string()
}

/// A pattern for `LIKE ... ESCAPE '!'` that finds `text` anywhere.
pub fn like_pattern(text: &str) -> String {
    format!("%{}%", text.replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}
