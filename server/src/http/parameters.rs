//! Extractors for a query string in which names may repeat and for a JSON body, and the descriptions of the parameters
//! that several routes share.

use std::ops::RangeInclusive;

use axum::Json;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use memtrace_analysis::export::EXPORTERS;
use memtrace_model::api::Status;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{ObjectBuilder, Required, Type};

use super::error::{ApiError, Result};
use super::permissions::Reader;
use crate::storage::catalogue::TraceFilter;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes the API")]
pub struct InProject {
    /// By default the token's own; else all for a question, and `default` for an upload.
    #[param(max_length = 200, pattern = r"^[^\x00-\x1f\x7f-\x9f]*$")]
    project: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes the API")]
pub struct Filters {
    #[param(inline)]
    status: Option<Status>,
    /// `KEY=VALUE`; all must hold.
    label: Option<Vec<String>>,
    /// Words, each of which must be part of the command, the note or a label's `KEY=VALUE`.
    search: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RowLimit {
    /// At most this many rows
    #[param(maximum = 4294967295u32)]
    pub limit: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct StepLimit {
    /// At most this many equal steps
    #[param(maximum = 4294967295u32)]
    pub steps: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct BandLimit {
    /// Split the heap by at most this many functions
    #[param(maximum = 4294967295u32)]
    pub bands: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FunctionName {
    /// Whole, or without parameters and template arguments
    pub name: String,
}

#[derive(Deserialize)]
pub struct ExportFormat {
    /// Without it, the error lists the formats.
    #[serde(default)]
    pub format: String,
}

/// This is written out, since the names come from the table of exporters.
impl IntoParams for ExportFormat {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let names: Vec<_> = EXPORTERS.iter().map(|exporter| exporter.name).collect();
        let schema = ObjectBuilder::new().schema_type(Type::String).pattern(Some(format!("^({})$", names.join("|"))));
        let parameter = ParameterBuilder::new().name("format").parameter_in(ParameterIn::Query);
        vec![parameter.required(Required::True).schema(Some(schema)).build()]
    }
}

/// The names and values of a query string, in their order. An empty text is the same as none.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The last value of `name`.
    pub fn get(&self, name: &str) -> Option<String> {
        self.values(name).filter(|value| !value.is_empty()).last().map(String::from)
    }

    /// The values of `name`, each of the form `KEY=VALUE`.
    pub fn pairs<C: FromIterator<(String, String)>>(&self, name: &str) -> Result<C> {
        let split = |text: &str| match text.split_once('=') {
            Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
            _ => Err(ApiError::bad_request(format!("write each {name} as KEY=VALUE, not as {text:?}"))),
        };
        self.values(name).filter(|value| !value.is_empty()).map(split).collect()
    }

    pub fn number(&self, name: &str, allowed: RangeInclusive<u64>) -> Result<Option<u64>> {
        let mut values = self.values(name);
        let Some(text) = values.next() else { return Ok(None) };
        match text.parse() {
            Ok(number) if allowed.contains(&number) && values.next().is_none() => Ok(Some(number)),
            _ => {
                let (min, max) = allowed.into_inner();
                Err(ApiError::bad_request(format!("`{name}` must be one number from {min} to {max}")))
            }
        }
    }

    /// Reads [`InProject`] and [`Filters`].
    pub fn trace_filter(&self, reader: &Reader) -> Result<TraceFilter> {
        let parse_status = |name: String| {
            let status = Status::ALL.into_iter().find(|status| status.name() == name);
            status.ok_or_else(|| ApiError::bad_request("`status` is queued, indexing, ready or failed"))
        };
        Ok(TraceFilter {
            status: self.get("status").map(parse_status).transpose()?,
            project: reader.scope(self.get("project"))?,
            labels: self.pairs("label")?,
            search: self.get("search"),
            ..TraceFilter::default()
        })
    }
}

/// A JSON object. `Json` alone would also take an array of the fields' values.
pub struct JsonObject<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonObject<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let Json(fields) = Json::<serde_json::Map<_, _>>::from_request(request, state)
            .await
            .map_err(|rejection| ApiError::new(rejection.status(), rejection.body_text()))?;
        serde_json::from_value(fields.into())
            .map(Self)
            .map_err(|cause| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, format!("the body is wrong: {cause}")))
    }
}
