//! A profile as the tables of a SQLite database, whose schema is in `index.sql`.
//!
//! The index is derived from the trace file, so a new version means only indexing again.

use std::path::Path;

use bincode::Options;
use memtrace_format::varint::{put, take, unzigzag, zigzag};
use memtrace_model::api::Query;
use memtrace_model::stacks::Function;
use memtrace_model::summary::ProcessInfo;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Row, params_from_iter};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::compression::decompress;
use crate::error::{Error, Result};
use crate::parallel;
use crate::profile::{
    Attribution, Code, HeapCounts, Location, LocationId, Module, ModuleId, ProcessId, ProcessPeaks, Profile, Series,
    SeriesSum, Site, SourceFrame, Stack, StackId, Thread, ThreadId, get_or_grow,
};

/// Raised whenever the schema, the history's encoding or the meaning of a figure changes.
pub const INDEX_VERSION: i64 = 23;
/// A half-written index is thrown away, so it needs neither a journal nor syncing.
const WITHOUT_JOURNAL: &str = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF";

/// An empty index, inside a transaction that [`write`] commits.
pub fn create(path: &Path) -> Result<Connection> {
    let index = Connection::open(path)?;
    index.execute_batch(&format!("PRAGMA page_size = 16384; {WITHOUT_JOURNAL}; BEGIN"))?;
    index.execute_batch(include_str!("index.sql"))?;
    Ok(index)
}

/// An empty index in a file that SQLite removes when it is closed.
pub fn create_temporary() -> Result<Connection> {
    create(Path::new(""))
}

/// Opens a finished index of this version for reading.
pub fn open(path: &Path) -> Result<Connection> {
    let index = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // The file never changes, so the shared lock is kept. Each statement would otherwise make several system calls.
    index.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    let version: i64 = index.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    if version == INDEX_VERSION { Ok(index) } else { Err(Error::StaleIndex) }
}

/// Stores the profile, and finishes the index.
pub fn write(index: &Connection, profile: &Profile) -> Result<()> {
    insert(index, "meta", 2, [("summary", json(&profile.summary)), ("contents", json(&profile.contents))])?;
    write_code(index, &profile.code)?;
    write_sites(index, profile)?;
    write_totals(index, profile)?;
    let snapshots = bincode::options().serialize(&profile.snapshots).expect("they are plain data");
    insert(index, "packed", 2, [("snapshots", zstd::bulk::compress(&snapshots, 1)?)])?;
    Ok(index.execute_batch(&format!("PRAGMA user_version = {INDEX_VERSION}; COMMIT"))?)
}

/// Adds answers to a finished index, each after its question.
pub fn add_answers(path: &Path, answers: Vec<(Vec<u8>, Vec<u8>)>) -> Result<()> {
    if answers.is_empty() {
        return Ok(());
    }
    let index = Connection::open(path)?;
    index.execute_batch(WITHOUT_JOURNAL)?;
    insert(&index, "answers", 2, answers)
}

pub fn read_answer(index: &Connection, question: &[u8]) -> Result<Option<Vec<u8>>> {
    Ok(index.query_row("SELECT answer FROM answers WHERE question = ?1", [question], |row| row.get(0)).optional()?)
}

/// For an export: stores a query, and its values by site.
pub fn write_selection(index: &Connection, query: &Query, values: &[i64]) -> Result<()> {
    insert(index, "meta", 2, [("selection", json(query))])?;
    insert(index, "selection", 2, numbered(values).filter(|(_, value)| **value != 0))
}

pub fn read(index: &Connection) -> Result<Profile> {
    let (snapshots, heap) = (select_blob(index, "snapshots")?, select_blob(index, "heap")?);
    let decode_snapshots = || bincode::options().deserialize(&decompress(&snapshots)?).map_err(|_| Error::StaleIndex);
    let read_rest = || -> Result<_> {
        let (summary, contents) = (select_meta(index, "summary")?, select_meta(index, "contents")?);
        let mut profile = Profile { summary, contents, code: read_code(index)?, ..Profile::default() };
        read_sites(index, &mut profile)?;
        read_other_totals(index, &mut profile)?;
        Ok(profile)
    };
    let ((snapshots, heap), rest) =
        parallel::join(|| parallel::join(decode_snapshots, || decode_heap(&heap)), read_rest);
    let mut profile = rest?;
    (profile.snapshots, (profile.totals.heap, profile.at_peak)) = (snapshots?, heap?);
    Ok(profile)
}

fn write_code(index: &Connection, code: &Code) -> Result<()> {
    let modules = numbered(&code.modules).map(|(id, module)| (id, module.path.to_string_lossy(), &module.id));
    insert(index, "modules", 3, modules)?;
    let functions = numbered(&code.functions).map(|(id, function)| {
        (id, &function.name, &function.module, json(&function.origin).replace('"', ""), function.namesake)
    });
    insert(index, "functions", 5, functions)?;
    insert(index, "files", 2, numbered(&code.files))?;
    let locations = numbered(&code.locations).map(|(id, location)| (id, location.module.0, location.address as i64));
    insert(index, "locations", 3, locations)?;
    let frames = numbered(&code.locations).flat_map(|(id, location)| {
        numbered(&location.frames).map(move |(depth, frame)| (id, depth, frame.function, frame.file, frame.line))
    });
    insert(index, "frames", 5, frames)?;
    insert_packed(index, "stacks", code.stacks.iter().map(|stack| [stack.parent.0, stack.location.0].map(i64::from)))
}

fn read_code(index: &Connection) -> Result<Code> {
    let modules = select(index, "SELECT path, build_id FROM modules ORDER BY id", |row| {
        Ok(Module { path: row.get::<_, String>(0)?.into(), id: row.get(1)?, ..Module::default() })
    })?;
    let functions = select(index, "SELECT name, module, origin, namesake FROM functions ORDER BY id", |row| {
        let origin = serde_json::from_value(row.get::<_, String>(2)?.into()).map_err(|_| Error::StaleIndex)?;
        Ok(Function { name: row.get(0)?, module: row.get(1)?, origin, namesake: row.get(3)? })
    })?;
    let files = select(index, "SELECT path FROM files ORDER BY id", |row| Ok(row.get(0)?))?;
    let mut locations = select(index, "SELECT module, address FROM locations ORDER BY id", |row| {
        Ok(Location { module: ModuleId(row.get(0)?), address: row.get::<_, i64>(1)? as u64, ..Location::default() })
    })?;
    select(index, "SELECT location, function, file, line FROM frames ORDER BY location, inline_depth", |row| {
        let frame = SourceFrame { function: row.get(1)?, file: row.get(2)?, line: row.get(3)? };
        get_or_grow(&mut locations, row.get::<_, u32>(0)? as usize).frames.push(frame);
        Ok(())
    })?;
    let stacks = select_packed(index, "stacks", |[parent, location]| Stack {
        parent: StackId(parent as u32),
        location: LocationId(location as u32),
    })?;
    Ok(Code { modules, functions, files, locations, stacks })
}

fn write_sites(index: &Connection, profile: &Profile) -> Result<()> {
    let processes = numbered(&profile.processes).map(|(id, process)| {
        let end_ns = process.end_ns.map(|time| time as i64);
        let ending = process.ending.as_ref().map(json);
        (id, process.pid, &process.name, &process.command, process.start_ns as i64, end_ns, ending)
    });
    insert(index, "processes", 7, processes)?;
    let threads = numbered(&profile.threads).map(|(id, thread)| (id, thread.process.0, thread.tid, &thread.name));
    insert(index, "threads", 4, threads)?;
    insert_packed(index, "sites", profile.sites.iter().map(|site| [site.thread.0, site.stack.0].map(i64::from)))?;
    let attributions = profile
        .attributions
        .iter()
        .map(|&Attribution { frame, wrapper }| [frame.function, frame.file, frame.line, wrapper].map(i64::from));
    insert_packed(index, "owners", attributions)
}

fn read_sites(index: &Connection, profile: &mut Profile) -> Result<()> {
    let sql = "SELECT pid, name, command, start_ns, end_ns, ending FROM processes ORDER BY id";
    profile.processes = select(index, sql, |row| {
        let ending = row.get::<_, Option<String>>(5)?.map(|text| serde_json::from_str(&text));
        Ok(ProcessInfo {
            pid: row.get(0)?,
            name: row.get(1)?,
            command: row.get(2)?,
            start_ns: row.get::<_, i64>(3)? as u64,
            end_ns: row.get::<_, Option<i64>>(4)?.map(|time| time as u64),
            ending: ending.transpose().map_err(|_| Error::StaleIndex)?,
            ..ProcessInfo::default()
        })
    })?;
    profile.threads = select(index, "SELECT process, tid, name FROM threads ORDER BY id", |row| {
        Ok(Thread { process: ProcessId(row.get(0)?), tid: row.get(1)?, name: row.get(2)? })
    })?;
    profile.sites = select_packed(index, "sites", |[thread, stack]| Site {
        thread: ThreadId(thread as u32),
        stack: StackId(stack as u32),
    })?;
    profile.attributions = select_packed(index, "owners", |row| {
        let [function, file, line, wrapper] = row.map(|number| number as u32);
        Attribution { frame: SourceFrame { function, file, line }, wrapper }
    })?;
    Ok(())
}

fn write_totals(index: &Connection, profile: &Profile) -> Result<()> {
    let heap = profile.totals.heap.iter().zip(&profile.at_peak).map(|(counts, &at_peak)| {
        [counts.allocations, counts.allocated, counts.temporary, counts.live, counts.leaked, at_peak]
    });
    insert_packed(index, "heap", heap)?;
    let peaks = profile.process_peaks.iter().map(|peaks| [peaks.heap, peaks.rss, peaks.pss]);
    insert_packed(index, "process_peaks", peaks)?;
    insert(index, "series", 2, numbered(&Series::names(&profile.contents)))?;
    let sums = numbered(&profile.totals.series).flat_map(|(series, column)| {
        let used = numbered(column).filter(|(_, sum)| sum.entries > 0);
        used.map(move |(site, sum)| (series, site, sum.amount, sum.entries))
    });
    insert(index, "series_totals", 4, sums)
}

/// By site: its counts, and its bytes at the peak.
fn decode_heap(blob: &[u8]) -> Result<(Vec<HeapCounts>, Vec<i64>)> {
    let mut bytes_at_peak = Vec::new();
    let counts = decode_packed(blob, |[allocations, allocated, temporary, live, leaked, at_peak]| {
        bytes_at_peak.push(at_peak);
        HeapCounts { allocations, allocated, temporary, live, leaked }
    })?;
    Ok((counts, bytes_at_peak))
}

fn read_other_totals(index: &Connection, profile: &mut Profile) -> Result<()> {
    profile.process_peaks = select_packed(index, "process_peaks", |[heap, rss, pss]| ProcessPeaks { heap, rss, pss })?;
    select(index, "SELECT series, site, value, entries FROM series_totals", |row| {
        let column = profile.totals.series_mut(Series(row.get(0)?));
        *get_or_grow(column, row.get::<_, u32>(1)? as usize) = SeriesSum { amount: row.get(2)?, entries: row.get(3)? };
        Ok(())
    })?;
    Ok(())
}

/// Each row with its id.
fn numbered<T>(table: &[T]) -> impl Iterator<Item = (i64, &T)> {
    (0..).zip(table)
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the model has only string keys")
}

fn insert<P: Params>(index: &Connection, table: &str, columns: usize, rows: impl IntoIterator<Item = P>) -> Result<()> {
    let mut statement = index.prepare(&format!("INSERT INTO {table} VALUES ({})", vec!["?"; columns].join(", ")))?;
    for row in rows {
        statement.execute(row)?;
    }
    Ok(())
}

/// Fills a table of numbers by id. It is stored as one blob too, since reading a million rows takes SQLite a second.
fn insert_packed<const N: usize>(index: &Connection, table: &str, rows: impl Iterator<Item = [i64; N]>) -> Result<()> {
    let mut packed = Vec::new();
    let rows = (0..).zip(rows).map(|(id, row)| {
        for number in row {
            put(&mut packed, zigzag(number));
        }
        params_from_iter(std::iter::once(id).chain(row))
    });
    insert(index, table, N + 1, rows)?;
    insert(index, "packed", 2, [(table, zstd::bulk::compress(&packed, 1)?)])
}

fn select<T>(index: &Connection, sql: &str, read_row: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
    index.prepare(sql)?.query_and_then([], read_row)?.collect()
}

fn select_blob(index: &Connection, name: &str) -> Result<Vec<u8>> {
    Ok(index.query_row("SELECT data FROM packed WHERE name = ?1", [name], |row| row.get(0))?)
}

/// Reads the blob that [`insert_packed`] wrote.
fn select_packed<const N: usize, T>(
    index: &Connection,
    table: &str,
    read_row: impl Fn([i64; N]) -> T,
) -> Result<Vec<T>> {
    decode_packed(&select_blob(index, table)?, read_row)
}

fn decode_packed<const N: usize, T>(blob: &[u8], mut read_row: impl FnMut([i64; N]) -> T) -> Result<Vec<T>> {
    let packed = decompress(blob)?;
    let mut rest = &packed[..];
    // Each number has one byte without the top bit.
    let mut rows = Vec::with_capacity(packed.iter().filter(|&&byte| byte < 0x80).count() / N);
    while !rest.is_empty() {
        let mut row = [0; N];
        for number in &mut row {
            *number = unzigzag(take(&mut rest)?);
        }
        rows.push(read_row(row));
    }
    Ok(rows)
}

fn select_meta<T: DeserializeOwned>(index: &Connection, key: &str) -> Result<T> {
    let value: String = index.query_row("SELECT value FROM meta WHERE key = ?1", [key], |row| row.get(0))?;
    serde_json::from_str(&value).map_err(|_| Error::StaleIndex)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_of_another_version_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let index = create(file.path()).unwrap();
        write(&index, &Profile::default()).unwrap();
        assert!(open(file.path()).is_ok());
        index.pragma_update(None, "user_version", INDEX_VERSION - 1).unwrap();
        assert!(matches!(open(file.path()), Err(Error::StaleIndex)));
    }
}
