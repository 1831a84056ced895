//! Extractors for the service that a route names, and for the range and the labels that a question selects of it.

use std::ops::Range;

use axum::extract::{FromRef, FromRequestParts, Path, Query};
use axum::http::request::Parts;
use memtrace_analysis::service::Scope;
use memtrace_analysis::service::tiers::DAY_US;
use memtrace_model::api;
use memtrace_model::service::LabelFilter;
use memtrace_model::summary::Summary;
use memtrace_model::team::DEFAULT_PROJECT;
use memtrace_model::units::parse_time;
use utoipa::IntoParams;

use super::error::{ApiError, Result};
use super::parameters::Parameters;
use super::permissions::Reader;
use crate::error::RequestError;
use crate::services::{ViewNeeds, ViewRequest};
use crate::storage::catalogue::{ServiceKey, ServiceTable, now_us};

/// The last moment that RFC 3339 can write.
const MAX_TIME_US: i64 = 253_402_300_799_000_000;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes the API")]
pub struct InService {
    /// By default the token's own, or the only one with such a service, or `default`.
    #[param(max_length = 200, pattern = r"^[^\x00-\x1f\x7f-\x9f]*$")]
    project: Option<String>,
    /// A time before now, such as `1h` or `7d`, or RFC 3339; by default a day before `until`. Unless it is RFC 3339, the
    /// range begins no earlier than the service's first segment.
    since: Option<String>,
    /// The same; by default now.
    until: Option<String>,
    /// `KEY=VALUE` or `KEY!=VALUE`; all must hold.
    label: Option<Vec<String>>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes the API")]
pub struct InBaseline {
    /// The start of the range before; by default the selection's start.
    baseline_since: Option<String>,
    /// Its end; by default the selection's end.
    baseline_until: Option<String>,
    /// The labels of the instances before. `label` does not apply to those.
    baseline_label: Option<Vec<String>>,
}

/// A service that the caller may see. One of another project is treated as absent.
pub struct NamedService(pub ServiceKey);

impl<S: Send + Sync> FromRequestParts<S> for NamedService
where
    ServiceTable: FromRef<S>,
{
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let reader = Reader::from_request_parts(parts, state).await?;
        let path = Path::<String>::from_request_parts(parts, state).await;
        let Path(name) = path.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
        let project = reader.scope(parameters_of(parts)?.get("project"))?;
        let mut found = ServiceTable::from_ref(state).find(project.as_deref(), Some(&name)).await?;
        if found.len() > 1 {
            found.retain(|service| service.project == DEFAULT_PROJECT);
        }
        let place = project.map_or("the default project".into(), |project| format!("the project {project:?}"));
        let absent = || {
            RequestError::NotFound(format!("there is no service {name:?} in {place}; it begins with its first segment"))
        };
        Ok(Self(found.pop().ok_or_else(absent)?))
    }
}

fn parameters_of(parts: &Parts) -> Result<Parameters> {
    Ok(Query::try_from_uri(&parts.uri).map_err(|rejection| ApiError::bad_request(rejection.body_text()))?.0)
}

/// Returns the time in microseconds since 1970, and whether it was written as a time before now.
fn parse_moment(name: &str, text: &str, now_us: i64) -> Result<(i64, bool)> {
    if let Ok(ago_ns) = parse_time(if text == "now" { "0" } else { text }) {
        return Ok(((now_us - (ago_ns / 1000) as i64).max(0), true));
    }
    // A plus sign that was not escaped arrives as a space.
    let time = chrono::DateTime::parse_from_rfc3339(text)
        .or_else(|_| chrono::DateTime::parse_from_rfc3339(&text.replace(' ', "+")));
    let message = || {
        format!(
            "`{name}` is a time before now, such as 1h or 7d, or one such as 2026-05-01T12:00:00Z, and not {text:?}"
        )
    };
    Ok((time.map_err(|_| ApiError::bad_request(message()))?.timestamp_micros().clamp(0, MAX_TIME_US), false))
}

/// What a question selects of a service.
pub struct ServiceScope {
    pub service: ServiceKey,
    /// From `since` to `until`, which findings are about.
    pub range: Range<i64>,
    /// The part of it from `from` to `to`.
    pub selection: Range<i64>,
    pub labels: Vec<LabelFilter>,
    /// Without `from` and `to`.
    pub query: api::Query,
    parameters: Parameters,
    now_us: i64,
}

impl ServiceScope {
    pub fn request(&self, range: &Range<i64>, needs: ViewNeeds) -> ViewRequest {
        let ServiceKey { project, name, .. } = self.service.clone();
        let scope = Scope { project, name, range: range.clone(), labels: self.labels.clone() };
        ViewRequest { service: self.service.clone(), scope, needs }
    }

    /// Reads [`InBaseline`].
    pub fn baseline(&self, needs: ViewNeeds) -> Result<ViewRequest> {
        let moment = |name: &str, default_us: i64| match self.parameters.get(name) {
            Some(text) => parse_moment(name, &text, self.now_us).map(|(time_us, _)| time_us),
            None => Ok(default_us),
        };
        let range = moment("baseline_since", self.selection.start)?..moment("baseline_until", self.selection.end)?;
        let mut request = self.request(&ordered(range)?, needs);
        request.scope.labels = label_filters(&self.parameters, "baseline_label")?;
        if request.scope.range == self.selection && request.scope.labels == self.labels {
            return Err(ApiError::bad_request(
                "say what to compare with, by baseline_since and baseline_until, or by baseline_label",
            ));
        }
        Ok(request)
    }
}

fn ordered(range: Range<i64>) -> Result<Range<i64>> {
    if range.start > range.end {
        return Err(ApiError::bad_request("`since` is later than `until`; swap them"));
    }
    // A time in nanoseconds must fit 64 bits.
    if range.end - range.start > 36_500 * DAY_US {
        return Err(ApiError::bad_request("a range is at most 100 years"));
    }
    Ok(range.start..range.end.max(range.start + 1))
}

fn label_filters(parameters: &Parameters, name: &str) -> Result<Vec<LabelFilter>> {
    Ok(parameters.pairs::<Vec<_>>(name)?.iter().map(|(key, value)| LabelFilter::new(key, value)).collect())
}

impl<S: Send + Sync> FromRequestParts<S> for ServiceScope
where
    ServiceTable: FromRef<S>,
{
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let NamedService(service) = NamedService::from_request_parts(parts, state).await?;
        let parameters = parameters_of(parts)?;
        let query = Query::<api::Query>::try_from_uri(&parts.uri);
        let Query(query) = query.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
        // The summary gives the range to the millisecond, and asking for that again must select the same.
        let now_us = now_us() / 1000 * 1000;
        let moment = |name| parameters.get(name).map(|text| parse_moment(name, &text, now_us)).transpose();
        let until_us = moment("until")?.map_or(now_us, |(time_us, _)| time_us);
        let (mut since_us, is_relative) = moment("since")?.unwrap_or(((until_us - DAY_US).max(0), true));
        if is_relative && let Some(first_us) = ServiceTable::from_ref(state).first_heard_us(&service, since_us).await? {
            since_us = if first_us < until_us { since_us.max(first_us / 1000 * 1000) } else { since_us };
        }
        let range = ordered(since_us..until_us)?;

        let length_ns = (range.end - range.start) as u64 * 1000;
        let (from, to) =
            query.range(&Summary { duration_ns: length_ns, ..Summary::default() }).map_err(ApiError::bad_request)?;
        let time_of = |offset_ns: u64| range.start + (offset_ns.min(length_ns) / 1000) as i64;
        let selection = ordered(time_of(from.unwrap_or(0))..time_of(to.unwrap_or(length_ns)))?;
        let (labels, query) = (label_filters(&parameters, "label")?, api::Query { from: None, to: None, ..query });
        Ok(Self { service, range, selection, labels, query, parameters, now_us })
    }
}
