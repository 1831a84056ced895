//! What a caller may do. A handler gets its caller and its trace's id only from these extractors, so it cannot forget
//! to check the role or the project.

use axum::extract::{FromRef, FromRequestParts, Path};
use axum::http::request::Parts;
use memtrace_model::team::{Caller, DEFAULT_PROJECT, Role};

use super::error::{ApiError, Result};
use crate::error::{RequestError, check_name};
use crate::storage::catalogue::TraceTable;

/// A caller with at least the role that has this index in [`Role::ALL`].
pub struct Authorized<const ROLE: usize> {
    pub caller: Caller,
}

pub type Reader = Authorized<{ Role::Read as usize }>;
pub type Uploader = Authorized<{ Role::Upload as usize }>;
pub type Admin = Authorized<{ Role::Admin as usize }>;

impl<const ROLE: usize, S: Sync> FromRequestParts<S> for Authorized<ROLE> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let caller = parts.extensions.get::<Caller>().cloned().ok_or_else(ApiError::unknown_token)?;
        let authorized = Self { caller };
        authorized.require_role(Role::ALL[ROLE])?;
        Ok(authorized)
    }
}

impl<const ROLE: usize> Authorized<ROLE> {
    pub fn require_role(&self, needed: Role) -> Result<()> {
        let Caller { name, role, .. } = &self.caller;
        if *role < needed {
            return Err(ApiError::forbidden(format!(
                "this takes the {} role, and {name} has {}",
                needed.name(),
                role.name()
            )));
        }
        Ok(())
    }

    pub fn require_all_projects(&self) -> Result<()> {
        match &self.caller.project {
            Some(own) => {
                Err(ApiError::forbidden(format!("this is about the whole server, and the token is limited to {own:?}")))
            }
            None => Ok(()),
        }
    }

    pub fn may_see(&self, project: &str) -> bool {
        self.caller.project.as_ref().is_none_or(|own| own == project)
    }

    /// The project to narrow an answer to, or `None` for all.
    pub fn scope(&self, asked: Option<String>) -> Result<Option<String>> {
        let Some(asked) = asked else { return Ok(self.caller.project.clone()) };
        check_name("project", &asked)?;
        match &self.caller.project {
            Some(own) if *own != asked => {
                Err(ApiError::forbidden(format!("this token is limited to the project {own:?}")))
            }
            _ => Ok(Some(asked)),
        }
    }

    /// The project to store something in.
    pub fn project(&self, asked: Option<String>) -> Result<String> {
        Ok(self.scope(asked)?.unwrap_or_else(|| DEFAULT_PROJECT.into()))
    }
}

/// The id of a trace that the caller may see. A trace of another project is treated as absent.
pub struct TraceId(pub String);

impl TraceId {
    pub async fn check(reader: &Reader, traces: &TraceTable, id: String) -> Result<Self> {
        match traces.project_of(&id).await? {
            Some(project) if reader.may_see(&project) => Ok(Self(id)),
            // The answer is the same for a trace of another project and for none at all.
            _ => Err(match &reader.caller.project {
                Some(project) => RequestError::NotFound(format!(
                    "there is no trace {id:?} in the project {project:?}, and this token may see no other project"
                )),
                None => RequestError::NoSuchTrace(id),
            }
            .into()),
        }
    }
}

/// Takes the id from the route's path.
impl<S: Send + Sync> FromRequestParts<S> for TraceId
where
    TraceTable: FromRef<S>,
{
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let reader = Reader::from_request_parts(parts, state).await?;
        let path = Path::<String>::from_request_parts(parts, state).await;
        let Path(id) = path.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
        Self::check(&reader, &TraceTable::from_ref(state), id).await
    }
}
