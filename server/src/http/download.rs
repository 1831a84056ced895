//! Responses that a browser saves as a file.

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use memtrace_analysis::export::Exporter;

use crate::queries::Output;

/// `file_name` is not escaped, so it must consist of the server's own words.
pub fn attachment(file_name: &str, media_type: &str, length: Option<u64>, body: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, media_type.into()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{file_name}\"")),
    ];
    (headers, length.map(|length| [(header::CONTENT_LENGTH, length.to_string())]), body).into_response()
}

pub fn exported_file(name: &str, exporter: &Exporter, output: Output) -> Response {
    let (length, body) = match output {
        Output::Whole(bytes) => (Some(bytes.len() as u64), Body::from(bytes)),
        Output::Stream(pieces) => (None, Body::from_stream(pieces)),
    };
    attachment(&format!("{name}.{}", exporter.extension), exporter.media_type, length, body)
}
