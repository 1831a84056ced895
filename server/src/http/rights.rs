//! What a caller may do. Handlers ask for these, so that none can forget the check.

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use memtrace_model::team::{Caller, Role};

use super::Context;
use super::error::{Error, Result};
use crate::service::{Refusal, Service, check_name};

const DEFAULT_PROJECT: &str = "default";

/// A caller with at least the role that has this number.
pub struct With<const ROLE: u8>(pub Caller);

pub type Reader = With<{ Role::Read as u8 }>;
pub type Uploader = With<{ Role::Upload as u8 }>;
pub type Admin = With<{ Role::Admin as u8 }>;

fn forbidden(message: String) -> Error {
    Error(StatusCode::FORBIDDEN, message)
}

pub fn require(caller: &Caller, role: Role) -> Result<()> {
    let refusal =
        || forbidden(format!("this takes the {} role, and {} has {}", role.name(), caller.name, caller.role.name()));
    if caller.role >= role { Ok(()) } else { Err(refusal()) }
}

impl<const ROLE: u8> FromRequestParts<Context> for With<ROLE> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &Context) -> Result<Self> {
        let caller = parts.extensions.get::<Caller>().cloned().ok_or_else(super::guard::unknown_token)?;
        require(&caller, [Role::Read, Role::Upload, Role::Admin][usize::from(ROLE)]).map(|()| Self(caller))
    }
}

impl<const ROLE: u8> With<ROLE> {
    /// The project to narrow an answer to, or `None` for all.
    pub fn scope(&self, asked: Option<String>) -> Result<Option<String>> {
        asked.iter().try_for_each(|project| check_name("project", project))?;
        match (&self.0.project, asked) {
            (Some(own), Some(asked)) if *own != asked => {
                Err(forbidden(format!("this token is limited to the project {own:?}")))
            }
            (own, asked) => Ok(asked.or_else(|| own.clone())),
        }
    }

    /// The project to store something in.
    pub fn project(&self, asked: Option<String>) -> Result<String> {
        Ok(self.scope(asked)?.unwrap_or_else(|| DEFAULT_PROJECT.into()))
    }

    pub fn require_all_projects(&self) -> Result<()> {
        self.0.project.as_ref().map_or(Ok(()), |own| {
            Err(forbidden(format!("this is about the whole server, and the token is limited to {own:?}")))
        })
    }
}

/// The id of a trace that the caller may see. One in another project is as good as absent.
pub struct TraceId(pub String);

impl FromRequestParts<Context> for TraceId {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, context: &Context) -> Result<Self> {
        let With(caller) = Reader::from_request_parts(parts, context).await?;
        let Path(id) = Path::<String>::from_request_parts(parts, context)
            .await
            .map_err(|it| Error::bad_request(it.body_text()))?;
        Self::seen_by(&caller, &context.service, id).await
    }
}

impl TraceId {
    pub async fn seen_by(caller: &Caller, service: &Service, id: String) -> Result<Self> {
        match service.catalogue.project_of(id.clone()).await? {
            Some(project) if caller.project.as_ref().is_none_or(|own| *own == project) => Ok(Self(id)),
            _ => Err(Refusal::NoSuchTrace(id).into()),
        }
    }
}
