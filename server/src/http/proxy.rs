//! Single sign-on: a reverse proxy names the user, and proves itself with a shared secret.

use axum::http::{HeaderMap, HeaderName};
use memtrace_model::team::{Caller, Proof, Role};

use super::origin::header_text;
use crate::ids::hash;

const SECRET_HEADER: &str = "x-memtrace-proxy-secret";
const DEFAULT_USER_HEADER: &str = "x-forwarded-user";

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Single sign-on")]
pub struct ProxyOptions {
    /// Trust the user that a reverse proxy names, if it sends this secret as X-Memtrace-Proxy-Secret
    #[arg(long, env = "MEMTRACE_PROXY_SECRET", value_name = "SECRET", hide_env_values = true)]
    #[arg(value_parser = parse_secret)]
    pub(super) proxy_secret: Option<String>,
    /// The header in which it names the user [default: X-Forwarded-User]
    #[arg(long, env = "MEMTRACE_PROXY_USER_HEADER", value_name = "NAME", requires = "proxy_secret")]
    pub(super) proxy_user_header: Option<HeaderName>,
    /// The role of those users: read, upload or admin [default: read]
    #[arg(long, env = "MEMTRACE_PROXY_ROLE", value_name = "ROLE", requires = "proxy_secret")]
    pub(super) proxy_role: Option<Role>,
    /// Those of them who are admins, separated by commas
    #[arg(long, env = "MEMTRACE_PROXY_ADMINS", value_name = "USER", value_delimiter = ',', requires = "proxy_secret")]
    pub(super) proxy_admins: Vec<String>,
}

fn parse_secret(text: &str) -> Result<String, &'static str> {
    if text.len() >= 16 { Ok(text.into()) } else { Err("it needs 16 characters or more; try `openssl rand -hex 16`") }
}

impl ProxyOptions {
    pub fn is_enabled(&self) -> bool {
        self.proxy_secret.is_some()
    }

    /// The user that the proxy names, if the request really comes from the proxy.
    pub(super) fn identify(&self, headers: &HeaderMap) -> Option<Caller> {
        let secret = self.proxy_secret.as_deref()?;
        // Hashes are compared, so that the time taken says nothing of the secret.
        if hash(&[header_text(headers, SECRET_HEADER)?]) != hash(&[secret]) {
            return None;
        }
        let user_header = self.proxy_user_header.as_ref().map_or(DEFAULT_USER_HEADER, HeaderName::as_str);
        let user = header_text(headers, user_header)?;
        // A second value would be the client's own, which the proxy has failed to replace.
        if user.is_empty() || headers.get_all(user_header).iter().count() > 1 {
            return None;
        }
        let is_admin = self.proxy_admins.iter().any(|admin| admin == user);
        let role = if is_admin { Role::Admin } else { self.proxy_role.unwrap_or(Role::Read) };
        Some(Caller { name: user.into(), role, project: None, proof: Proof::Proxy, token: None })
    }
}
