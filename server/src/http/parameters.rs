//! What a request brings: a query string in which names may repeat, the descriptions of the shared ones, and a body.

use std::ops::RangeInclusive;

use axum::Json;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use memtrace_model::api::Status;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::error::{Error, Result};
use super::rights::With;
use crate::service::ListFilter;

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
    /// Part of the command, the note or a label's value.
    search: Option<String>,
}

#[derive(serde::Deserialize)]
#[serde(transparent)]
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.all(name).last().map(String::from)
    }

    /// The values of `name`, each of the form `KEY=VALUE`.
    pub fn pairs<C: FromIterator<(String, String)>>(&self, name: &str) -> Result<C> {
        let split = |text: &str| match text.split_once('=') {
            Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
            _ => Err(Error::bad_request(format!("write each {name} as KEY=VALUE, not as {text:?}"))),
        };
        self.all(name).map(split).collect()
    }

    pub fn number(&self, name: &str, allowed: RangeInclusive<u64>) -> Result<Option<u64>> {
        let refusal =
            || Error::bad_request(format!("`{name}` must be one number from {} to {}", allowed.start(), allowed.end()));
        match self.0.iter().filter(|(key, _)| key == name).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [(_, text)] => text.parse().ok().filter(|number| allowed.contains(number)).map(Some).ok_or_else(refusal),
            _ => Err(refusal()),
        }
    }

    /// The project and the [`Filters`].
    pub fn filter<const ROLE: u8>(&self, caller: &With<ROLE>) -> Result<ListFilter> {
        let status = self.get("status");
        if status.clone().is_some_and(|status| serde_json::from_value::<Status>(status.into()).is_err()) {
            return Err(Error::bad_request("`status` is queued, indexing, ready or failed"));
        }
        let (project, labels) = (caller.scope(self.get("project"))?, self.pairs("label")?);
        Ok(ListFilter { project, status, labels, search: self.get("search"), ..ListFilter::default() })
    }
}

/// A JSON object. `Json` alone would also take an array of the fields' values.
pub struct Object<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Object<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let Json(fields) = Json::<serde_json::Map<_, _>>::from_request(request, state)
            .await
            .map_err(|it| Error(it.status(), it.body_text()))?;
        serde_json::from_value(fields.into())
            .map(Self)
            .map_err(|cause| Error(StatusCode::UNPROCESSABLE_ENTITY, format!("the body is wrong: {cause}")))
    }
}
