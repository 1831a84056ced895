//! The files of segments: their names, their limits, and what a killed recorder has left.
//!
//! Several recorders may share a folder. Each locks the file that it is writing, so an unfinished file without a lock has
//! lost its recorder. A file is linked into its recording's outbox from the start, so whoever finishes it, it is sent only
//! where it was meant to go.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use memtrace_model::units::{bytes, counted};

use crate::console::say;

const FINISHED: &str = "mtrace";
const UNFINISHED: &str = "part";
const SERIES_DIGITS: usize = 8;

#[derive(Clone, Copy)]
pub struct Limits {
    pub keep_ns: Option<u64>,
    pub max_bytes: u64,
}

pub struct SegmentFolder {
    path: PathBuf,
    /// Where segments wait to be sent. It may be the folder itself.
    outbox: Option<PathBuf>,
    series: String,
    limits: Limits,
    /// This recording's segments with their ends. `--keep` removes only these, since an earlier recording's last segments
    /// may show why it ended.
    own: VecDeque<(PathBuf, Instant)>,
    last_start: SystemTime,
    has_dropped_unsent: bool,
}

/// The finished segments in a folder, oldest first.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    list_with(folder, FINISHED)
}

/// Other files are never touched, so this checks the whole form of the name.
fn list_with(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let is_segment = |path: &PathBuf| {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let shape: String = stem.chars().map(|letter| if letter.is_ascii_hexdigit() { '0' } else { letter }).collect();
        shape == "00000000T000000.000Z-00000000" && path.extension().is_some_and(|found| found == extension)
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).filter(is_segment).collect();
    paths.sort_unstable();
    paths
}

/// Removes the oldest segments beyond the size, but never the newest. Returns how many.
fn trim(folder: &Path, max_bytes: u64) -> u64 {
    let paths = list(folder);
    let mut total_bytes = 0;
    let mut removed = 0;
    for (newer_count, path) in paths.iter().rev().enumerate() {
        total_bytes += path.metadata().map_or(0, |metadata| metadata.len());
        removed += u64::from(newer_count > 0 && total_bytes > max_bytes && fs::remove_file(path).is_ok());
    }
    removed
}

fn finish(unfinished: &Path) -> io::Result<()> {
    fs::rename(unfinished, unfinished.with_extension(FINISHED))
}

impl SegmentFolder {
    pub fn open(path: &Path, outbox: Option<PathBuf>, series: &str, limits: Limits) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        tempfile::tempfile_in(path)?;
        if let Some(outbox) = &outbox {
            fs::create_dir_all(outbox)?;
        }
        let folder = Self {
            path: path.into(),
            outbox,
            series: series[..SERIES_DIGITS].into(),
            limits,
            own: VecDeque::new(),
            last_start: SystemTime::UNIX_EPOCH,
            has_dropped_unsent: false,
        };
        for unfinished in [path].into_iter().chain(folder.separate_outbox()).flat_map(|it| list_with(it, UNFINISHED)) {
            // An empty one may be just about to get its lock.
            let is_left = |file: &File| file.metadata().is_ok_and(|found| found.len() > 0) && file.try_lock().is_ok();
            if File::open(&unfinished).is_ok_and(|file| is_left(&file)) {
                let _ = finish(&unfinished);
            }
        }
        Ok(folder)
    }

    /// The folder, unless it is only the outbox.
    pub fn kept_in(&self) -> Option<&Path> {
        (self.outbox.as_ref() != Some(&self.path)).then_some(&self.path)
    }

    /// The names of one recording sort by time even if the clock is set back.
    pub fn create(&mut self) -> io::Result<(PathBuf, File)> {
        self.last_start = SystemTime::now().max(self.last_start + Duration::from_millis(1));
        let time = humantime::format_rfc3339_millis(self.last_start).to_string().replace(['-', ':'], "");
        let path = self.path.join(format!("{time}-{}.{UNFINISHED}", self.series));
        fs::create_dir_all(&self.path)?;
        let file = File::create_new(&path)?;
        // A file system without locks is no reason to refuse.
        let _ = file.try_lock();
        // If this fails, the segment is kept all the same, and closing it reports the failure.
        let _ = self.link_in_outbox(&path).map(|link| fs::hard_link(&path, link));
        Ok((path, file))
    }

    /// Gives a segment its final name, and applies the limits.
    pub fn close(&mut self, unfinished: &Path) -> io::Result<()> {
        let finished = finish(unfinished).and(self.link_in_outbox(unfinished).as_deref().map_or(Ok(()), finish));
        self.apply_limits();
        if self.limits.keep_ns.is_some() {
            self.own.push_back((unfinished.with_extension(FINISHED), Instant::now()));
        }
        finished
    }

    /// Removes a segment that could not be written. The limits apply too, since the disk may be full.
    pub fn discard(&mut self, unfinished: &Path) -> io::Result<()> {
        let _ = self.link_in_outbox(unfinished).map(fs::remove_file);
        self.apply_limits();
        fs::remove_file(unfinished)
    }

    fn apply_limits(&mut self) {
        if let Some(keep) = self.limits.keep_ns.map(Duration::from_nanos) {
            let expired = self.own.partition_point(|(_, end)| end.elapsed() > keep);
            for (path, _) in self.own.drain(..expired) {
                let _ = fs::remove_file(path);
            }
        }
        let dropped = self.outbox.as_ref().map_or(0, |outbox| trim(outbox, self.limits.max_bytes));
        if dropped > 0 && !self.has_dropped_unsent {
            let (count, limit) = (counted(dropped, "unsent segment"), bytes(self.limits.max_bytes));
            say(&format!("warning: dropped {count} beyond {limit}, and more may follow; raise --max-size"));
        }
        self.has_dropped_unsent |= dropped > 0;
        if let Some(path) = self.kept_in() {
            trim(path, self.limits.max_bytes);
        }
    }

    fn separate_outbox(&self) -> Option<&Path> {
        self.outbox.as_deref().filter(|outbox| *outbox != self.path)
    }

    fn link_in_outbox(&self, segment: &Path) -> Option<PathBuf> {
        Some(self.separate_outbox()?.join(segment.file_name()?))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const ROOMY: Limits = Limits { keep_ns: None, max_bytes: u64::MAX };

    fn add(folder: &mut SegmentFolder, size: usize) -> (PathBuf, File) {
        let (path, mut file) = folder.create().unwrap();
        file.write_all(&vec![0; size]).unwrap();
        (path, file)
    }

    #[test]
    fn only_an_unfinished_file_that_has_lost_its_recorder_is_taken_over() {
        let root = tempfile::tempdir().unwrap();
        let outbox = root.path().join("unsent");
        let open = |series| SegmentFolder::open(root.path(), Some(outbox.clone()), series, ROOMY).unwrap();
        let mut first = open("aaaaaaaa");
        let _in_use = add(&mut first, 10);
        let (left, _) = add(&mut first, 10);
        open("bbbbbbbb");
        assert_eq!(list(root.path()), [left.with_extension(FINISHED)]);
        assert_eq!(list(&outbox).len(), 1);
    }

    #[test]
    fn what_a_killed_recorder_has_left_goes_to_its_own_outbox() {
        let root = tempfile::tempdir().unwrap();
        let [own, other] = ["own", "other"].map(|name| root.path().join(name));
        let open = |outbox: &Path| SegmentFolder::open(root.path(), Some(outbox.into()), "aaaaaaaa", ROOMY).unwrap();
        add(&mut open(&own), 10);
        open(&other);
        open(&own);
        assert_eq!([root.path(), &own, &other].map(|folder| list(folder).len()), [1, 1, 0]);
    }

    #[test]
    fn old_segments_expire_although_new_ones_cannot_be_written() {
        let root = tempfile::tempdir().unwrap();
        let mut folder =
            SegmentFolder::open(root.path(), None, "aaaaaaaa", Limits { keep_ns: Some(0), ..ROOMY }).unwrap();
        let (old, _) = add(&mut folder, 10);
        folder.close(&old).unwrap();
        let (cut_short, _) = add(&mut folder, 10);
        folder.discard(&cut_short).unwrap();
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }

    #[test]
    fn keep_spares_earlier_recordings_and_the_size_limit_spares_other_files() {
        let root = tempfile::tempdir().unwrap();
        let other = root.path().join("before.mtrace");
        fs::write(&other, [0; 500]).unwrap();
        let record = |series, limits, count| {
            let mut folder = SegmentFolder::open(root.path(), None, series, limits).unwrap();
            for _ in 0..count {
                let (path, _file) = add(&mut folder, 100);
                folder.close(&path).unwrap();
            }
            list(root.path()).len()
        };
        assert_eq!(record("aaaaaaaa", ROOMY, 3), 3);
        assert_eq!(record("bbbbbbbb", Limits { keep_ns: Some(0), ..ROOMY }, 3), 4);
        assert_eq!(record("cccccccc", Limits { max_bytes: 250, ..ROOMY }, 1), 2);
        assert!(other.exists());
    }
}
