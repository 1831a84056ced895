//! The commands that work on a server's storage instead of its API.

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use memtrace_model::names::printable;
use memtrace_model::team::{Role, TokenRequest};
use memtrace_model::units::counted;

use crate::service::{Scope, Storage, transfer};

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Print a new token; from the first one on, every request needs one
    Create {
        /// Who or what it is for
        #[arg(default_value = "unnamed")]
        name: String,
        /// read, upload or admin; each may do all that the one before may
        #[arg(long, default_value = "upload")]
        role: Role,
        /// The only project that it may use
        #[arg(long, value_name = "NAME")]
        project: Option<String>,
    },
    /// List the tokens, without their secrets
    List,
    /// Make a token useless, and end its sessions
    Revoke {
        /// From `memtrace token list`
        id: String,
    },
}

pub async fn token(command: TokenCommand, storage: &Storage) -> Result<()> {
    if !matches!(command, TokenCommand::Create { .. }) {
        storage.check_exists()?;
    }
    let catalogue = storage.catalogue().await.with_context(|| format!("cannot use {storage}"))?;
    match command {
        TokenCommand::Create { name, role, project } => {
            let token = catalogue.create_token(TokenRequest { name, role, project }).await?;
            eprintln!("memtrace: created {} token {} in {storage}; it is shown only this once", role.name(), token.id);
            println!("{}", token.secret.unwrap_or_default());
        }
        TokenCommand::List => {
            let row = |[id, role, project, created, name]: [&str; 5]| {
                println!("{}", printable(&format!("{id:<9} {role:<7} {project:<16} {created:<21} {name}")))
            };
            row(["ID", "ROLE", "PROJECT", "CREATED", "NAME"]);
            for it in catalogue.tokens().await? {
                row([&it.id, it.role.name(), it.project.as_deref().unwrap_or("(all)"), &it.created_at, &it.name]);
            }
        }
        TokenCommand::Revoke { id } => {
            ensure!(
                catalogue.revoke_token(id.clone()).await?,
                "there is no token {id:?}; `memtrace token list` has the ids"
            );
        }
    }
    Ok(())
}

pub async fn copy(from: &Storage, to: &Storage, scope: Scope) -> Result<()> {
    let count = transfer(from, to, scope).await?;
    eprintln!("memtrace: copied the catalogue and {} to {to}, and verified them", counted(count as u64, "file"));
    Ok(())
}
