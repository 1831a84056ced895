//! Parses the datagrams. Anyone on the machine can send to the socket, so those without the token are dropped.

use memtrace_shm::Message;

/// The token, the message, the process id, the thread id, an address and a size.
const HEADER_BYTES: usize = 6 * size_of::<u64>();

pub enum Datagram {
    AdmitUser { uid: u32 },
    NoAddressSpace { pid: u32 },
    Hello { pid: u32, hello: Hello },
    Report { pid: u32, report: Report },
}

/// What a process sends before its first report.
#[derive(PartialEq)]
pub struct Hello {
    /// The address of the program's entry point.
    pub entry: u64,
    pub is_fork: bool,
    pub path: Vec<u8>,
}

/// An event of one block.
pub struct Report {
    /// One of the numbers in [`Message`].
    pub message: u64,
    pub tid: u32,
    pub address: u64,
    pub size: u64,
    /// The innermost comes first.
    pub return_addresses: Vec<u64>,
}

impl Datagram {
    pub fn parse(bytes: &[u8], token: u64) -> Option<Self> {
        let mut words = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        if words.next()? != token {
            return None;
        }
        let message = words.next()?;
        if message == Message::ADMIT_USER && words.len() == 1 {
            return Some(Self::AdmitUser { uid: words.next()? as u32 });
        }
        let pid = words.next()? as u32;
        if message == Message::NO_ADDRESS_SPACE && words.len() == 0 {
            return Some(Self::NoAddressSpace { pid });
        }
        let tid = words.next()? as u32;
        let address = words.next()?;
        let size = words.next()?;
        Some(if message == Message::HELLO {
            // Here the size is the parent's process id after a fork.
            Self::Hello { pid, hello: Hello { entry: address, is_fork: size != 0, path: bytes[HEADER_BYTES..].into() } }
        } else {
            Self::Report { pid, report: Report { message, tid, address, size, return_addresses: words.collect() } }
        })
    }
}
