//! A trace's own SQLite database. It is derived from the trace file, so a new version means only indexing again.

use std::path::Path;

use memtrace_format::varint::{put, take, unzigzag, zigzag};
use memtrace_model::api::Query;
use memtrace_model::stacks::Function;
use memtrace_model::summary::ProcessInfo;
use rusqlite::{Connection, OpenFlags, Params, Row, params_from_iter};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ledger::{HeapCounts, Sum, grown};
use crate::profile::{
    Location, LocationId, Module, ModuleId, Owner, ProcessId, Profile, Site, SourceFrame, Stack, StackId, Thread,
    ThreadId,
};
use crate::{Error, Result};

/// Raised whenever the schema, the history's encoding or the meaning of a figure changes.
pub const INDEX_VERSION: i64 = 8;

const FIXED_SERIES: [&str; 12] = [
    "rss_anonymous",
    "rss_file",
    "rss_recorder",
    "rss_unsplit",
    "census_allocator",
    "census_mappings",
    "census_other",
    "mapped_bytes",
    "pinned_bytes",
    "calls",
    "instructions",
    "flow_ns",
];

/// An empty index inside a transaction that [`write`] commits. An empty path makes a temporary one.
pub fn create(path: &Path) -> Result<Connection> {
    let index = Connection::open(path)?;
    // A half-written index is thrown away, so it needs no journal.
    index.execute_batch("PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
    index.execute_batch(include_str!("index.sql"))?;
    Ok(index)
}

fn insert<P: Params>(index: &Connection, table: &str, columns: usize, rows: impl IntoIterator<Item = P>) -> Result<()> {
    let mut statement = index.prepare(&format!("INSERT INTO {table} VALUES ({})", vec!["?"; columns].join(", ")))?;
    rows.into_iter().try_for_each(|row| statement.execute(row).map(drop)).map_err(Error::from)
}

/// A table of numbers by id. It is stored packed too, since reading a million rows takes SQLite a second.
fn insert_numbers<const N: usize>(index: &Connection, table: &str, rows: impl Iterator<Item = [i64; N]>) -> Result<()> {
    let mut packed = Vec::new();
    let rows = rows.inspect(|row| row.iter().for_each(|&number| put(&mut packed, zigzag(number))));
    insert(index, table, N + 1, (0..).zip(rows).map(|(id, row)| params_from_iter([id].into_iter().chain(row))))?;
    insert(index, "packed", 2, [(table, zstd::bulk::compress(&packed, 1)?)])
}

fn select_numbers<const N: usize, T>(index: &Connection, table: &str, read: impl Fn([i64; N]) -> T) -> Result<Vec<T>> {
    let stored: Vec<u8> = index.query_row("SELECT data FROM packed WHERE name = ?1", [table], |row| row.get(0))?;
    let packed = zstd::decode_all(&stored[..])?;
    let (mut rest, mut rows, mut row) = (&packed[..], Vec::new(), [0; N]);
    while !rest.is_empty() {
        row.iter_mut().try_for_each(|number| take(&mut rest).map(|raw| *number = unzigzag(raw)))?;
        rows.push(read(row));
    }
    Ok(rows)
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the model has only string keys")
}

fn numbered<T>(table: &[T]) -> impl Iterator<Item = (i64, &T)> {
    (0..).zip(table)
}

/// For an export: the question, and its answer by site.
pub fn write_selection(index: &Connection, query: &Query, values: &[i64]) -> Result<()> {
    insert(index, "meta", 2, [("selection", json(query))])?;
    insert(index, "selection", 2, numbered(values).filter(|(_, value)| **value != 0))
}

pub fn write(index: &Connection, profile: &Profile) -> Result<()> {
    insert(index, "meta", 2, [("summary", json(&profile.summary)), ("contents", json(&profile.contents))])?;
    insert(index, "modules", 3, numbered(&profile.modules).map(|(id, it)| (id, it.path.to_string_lossy(), &it.id)))?;
    let origin = |function: &Function| json(&function.origin).replace('"', "");
    insert(index, "functions", 4, numbered(&profile.functions).map(|(id, it)| (id, &it.name, &it.module, origin(it))))?;
    insert(index, "files", 2, numbered(&profile.files))?;
    insert(index, "locations", 3, numbered(&profile.locations).map(|(id, it)| (id, it.module.0, it.address as i64)))?;
    let frames = numbered(&profile.locations).flat_map(|(id, location)| {
        numbered(&location.frames).map(move |(depth, it)| (id, depth, it.function, it.file, it.line))
    });
    insert(index, "frames", 5, frames)?;
    insert_numbers(index, "stacks", profile.stacks.iter().map(|it| [it.parent.0, it.location.0].map(i64::from)))?;

    let processes = numbered(&profile.processes)
        .map(|(id, it)| (id, it.pid, &it.name, &it.command, it.start_ns as i64, it.end_ns.map(|time| time as i64)));
    insert(index, "processes", 6, processes)?;
    insert(index, "threads", 4, numbered(&profile.threads).map(|(id, it)| (id, it.process.0, it.tid, &it.name)))?;
    insert_numbers(index, "sites", profile.sites.iter().map(|it| [it.thread.0, it.stack.0].map(i64::from)))?;
    let owners =
        profile.owners.iter().map(|it| [it.frame.function, it.frame.file, it.frame.line, it.through].map(i64::from));
    insert_numbers(index, "owners", owners)?;
    let heap = profile.totals.heap.iter().zip(&profile.at_peak);
    insert_numbers(
        index,
        "heap",
        heap.map(|(it, &peak)| [it.allocations, it.allocated, it.temporary, it.live, it.leaked, peak]),
    )?;
    let events = profile.contents.event_metrics.iter().map(|metric| metric.name.as_str());
    insert(index, "series", 2, (0i64..).zip(FIXED_SERIES.into_iter().chain(events)))?;
    let sums = numbered(&profile.totals.series).flat_map(|(series, column)| {
        numbered(column)
            .filter(|(_, sum)| sum.entries > 0)
            .map(move |(site, sum)| (series, site, sum.amount, sum.entries))
    });
    insert(index, "series_totals", 4, sums)?;
    Ok(index.execute_batch(&format!("PRAGMA user_version = {INDEX_VERSION}; COMMIT"))?)
}

fn select<T>(index: &Connection, sql: &str, read: impl FnMut(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
    Ok(index.prepare(sql)?.query_map([], read)?.collect::<Result<_, _>>()?)
}

fn meta<T: DeserializeOwned>(index: &Connection, key: &str) -> Result<T> {
    let value: String = index.query_row("SELECT value FROM meta WHERE key = ?1", [key], |row| row.get(0))?;
    serde_json::from_str(&value).map_err(|_| Error::StaleIndex)
}

pub fn open(path: &Path) -> Result<(Connection, Profile)> {
    let index = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    if index.query_row("PRAGMA user_version", [], |row| row.get::<_, i64>(0))? != INDEX_VERSION {
        return Err(Error::StaleIndex);
    }
    let mut profile =
        Profile { summary: meta(&index, "summary")?, contents: meta(&index, "contents")?, ..Profile::default() };
    read_code(&index, &mut profile)?;
    read_sites(&index, &mut profile)?;
    Ok((index, profile))
}

fn read_code(index: &Connection, profile: &mut Profile) -> Result<()> {
    profile.modules = select(index, "SELECT path, build_id FROM modules ORDER BY id", |row| {
        Ok(Module { path: row.get::<_, String>(0)?.into(), id: row.get(1)?, ..Module::default() })
    })?;
    profile.functions = select(index, "SELECT name, module, origin FROM functions ORDER BY id", |row| {
        let origin =
            serde_json::from_value(row.get::<_, String>(2)?.into()).map_err(|_| rusqlite::Error::InvalidQuery)?;
        Ok(Function { name: row.get(0)?, module: row.get(1)?, origin })
    })?;
    profile.files = select(index, "SELECT path FROM files ORDER BY id", |row| row.get(0))?;
    profile.locations = select(index, "SELECT module, address FROM locations ORDER BY id", |row| {
        Ok(Location { module: ModuleId(row.get(0)?), address: row.get::<_, i64>(1)? as u64, ..Location::default() })
    })?;
    select(index, "SELECT location, function, file, line FROM frames ORDER BY location, inline_depth", |row| {
        let frame = SourceFrame { function: row.get(1)?, file: row.get(2)?, line: row.get(3)? };
        grown(&mut profile.locations, row.get::<_, u32>(0)? as usize).frames.push(frame);
        Ok(())
    })?;
    let stack =
        |[parent, location]: [i64; 2]| Stack { parent: StackId(parent as u32), location: LocationId(location as u32) };
    profile.stacks = select_numbers(index, "stacks", stack)?;
    Ok(())
}

fn read_sites(index: &Connection, profile: &mut Profile) -> Result<()> {
    profile.processes =
        select(index, "SELECT pid, name, command, start_ns, end_ns FROM processes ORDER BY id", |row| {
            let (start_ns, end_ns) =
                (row.get::<_, i64>(3)? as u64, row.get::<_, Option<i64>>(4)?.map(|time| time as u64));
            Ok(ProcessInfo {
                pid: row.get(0)?,
                name: row.get(1)?,
                command: row.get(2)?,
                start_ns,
                end_ns,
                threads: Vec::new(),
            })
        })?;
    profile.threads = select(index, "SELECT process, tid, name FROM threads ORDER BY id", |row| {
        Ok(Thread { process: ProcessId(row.get(0)?), tid: row.get(1)?, name: row.get(2)? })
    })?;
    let site = |[thread, stack]: [i64; 2]| Site { thread: ThreadId(thread as u32), stack: StackId(stack as u32) };
    profile.sites = select_numbers(index, "sites", site)?;
    profile.owners = select_numbers(index, "owners", |row| {
        let [function, file, line, through] = row.map(|number| number as u32);
        Owner { frame: SourceFrame { function, file, line }, through }
    })?;
    let heap = select_numbers(index, "heap", |[allocations, allocated, temporary, live, leaked, peak]| {
        (HeapCounts { allocations, allocated, temporary, live, leaked }, peak)
    })?;
    (profile.totals.heap, profile.at_peak) = heap.into_iter().unzip();
    select(index, "SELECT series, site, value, entries FROM series_totals", |row| {
        let column = grown(&mut profile.totals.series, row.get::<_, u32>(0)? as usize);
        *grown(column, row.get::<_, u32>(1)? as usize) = Sum { amount: row.get(2)?, entries: row.get(3)? };
        Ok(())
    })?;
    Ok(())
}
