//! What the recorder has to say about the quality of its trace.

use memtrace_format::Record;
use memtrace_model::diagnostic::DiagnosticKind;

use super::writer::TraceWriter;

pub struct Diagnostic {
    pub kind: DiagnosticKind,
    pub message: String,
}

impl Diagnostic {
    /// Writes it to the file alone, which suits one that the user was told before the recording began.
    pub fn write(&self, writer: &mut TraceWriter) {
        writer.write(Record::Diagnostic {
            code: self.kind.code.into(),
            message: self.message.clone().into(),
            data_missing: self.kind.loses_data(),
        });
    }
}

/// The diagnostics for the summary, each of them once.
#[derive(Default)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub fn report(&mut self, kind: DiagnosticKind, message: String, writer: &mut TraceWriter) {
        if !self.0.iter().any(|earlier| earlier.message == message) {
            let diagnostic = Diagnostic { kind, message };
            diagnostic.write(writer);
            self.0.push(diagnostic);
        }
    }

    pub fn into_list(self) -> Vec<Diagnostic> {
        self.0
    }
}
