//! Sends the segments of a continuous recording to their service.

use anyhow::Result;
use serde::de::IgnoredAny;

use crate::server::{PermanentError, Server};
use crate::symbol_files::{NamedModule, SymbolCounts, send_symbol_files};

/// A segment is sent once, since the caller has it on disk and decides when to try again.
pub struct ServiceClient {
    pub(crate) server: Server,
    pub(crate) project: Vec<(&'static str, String)>,
    /// The service's name. It has been validated, so it needs no escaping in a URL's path.
    pub(crate) name: String,
}

/// Whether the server will never take this content, however often it is sent.
pub fn is_refusal_of_content(error: &anyhow::Error) -> bool {
    error.downcast_ref::<PermanentError>().is_some_and(|refusal| matches!(refusal.status.as_u16(), 413 | 422))
}

impl ServiceClient {
    pub fn link(&self) -> String {
        let query = serde_urlencoded::to_string(&self.project).unwrap_or_default();
        format!("{}/services/{}{}{query}", self.server.url(), self.name, if query.is_empty() { "" } else { "?" })
    }

    pub fn send_symbols(&self, modules: &[NamedModule]) -> Result<SymbolCounts> {
        send_symbol_files(&self.server, &self.project, modules, &[])
    }

    pub fn send_segment(&self, content: &[u8]) -> Result<()> {
        let route = format!("services/{}/segments", self.name);
        self.server.post_file::<IgnoredAny>(&route, &self.project, content).map(drop)
    }
}
