//! The parts of the server that a handler can ask for, each as `State<Part>`.

use std::sync::Arc;

use axum::extract::FromRef;

use super::monitoring::RequestMetrics;
use crate::services::Services;
use crate::storage::FileStore;
use crate::storage::catalogue::{FunctionTable, JobQueue, SourceTable, SymbolFileTable, TokenTable, TraceTable};
use crate::symbols::SymbolStore;
use crate::traces::{IndexStore, TraceStore};
use crate::upkeep::RetentionPolicy;
use crate::uploads::{Receiver, ResumableUploads};

/// No handler takes this as a whole.
#[derive(Clone)]
pub struct AppState {
    pub services: Arc<Services>,
    pub metrics: RequestMetrics,
}

/// Says which field holds each part.
macro_rules! parts {
    ($($part:ty => $($field:ident).+,)*) => {$(
        impl FromRef<AppState> for $part {
            fn from_ref(state: &AppState) -> Self {
                state.$($field).+.clone()
            }
        }
    )*};
}

parts! {
    TraceTable => services.catalogue.traces,
    JobQueue => services.catalogue.jobs,
    FunctionTable => services.catalogue.functions,
    SymbolFileTable => services.catalogue.symbol_files,
    SourceTable => services.catalogue.sources,
    TokenTable => services.catalogue.tokens,
    Arc<FileStore> => services.files,
    Arc<Receiver> => services.receiver,
    Arc<ResumableUploads> => services.uploads,
    Arc<IndexStore> => services.indexes,
    Arc<TraceStore> => services.traces,
    Arc<SymbolStore> => services.symbols,
    Arc<RetentionPolicy> => services.retention,
    RequestMetrics => metrics,
}
