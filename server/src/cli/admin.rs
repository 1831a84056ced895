//! The commands that work on a server's data folder, also while it runs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use memtrace_model::names::printable;
use memtrace_model::team::{Role, TokenRequest};
use memtrace_model::units::counted;

use crate::service::{copy_data, open_catalogue};

#[derive(Args)]
pub struct DataFolder {
    /// The server's folder for traces, symbols and the catalogue
    #[arg(long, value_name = "DIR", env = "MEMTRACE_DATA", default_value = "memtrace-data", global = true)]
    pub data: PathBuf,
}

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

pub async fn token(command: TokenCommand, data: &Path) -> Result<()> {
    let is_creating = matches!(command, TokenCommand::Create { .. });
    ensure!(is_creating || data.is_dir(), "there is no data folder {}; name the server's with --data", data.display());
    let catalogue = open_catalogue(data).with_context(|| format!("cannot use the data folder {}", data.display()))?;
    match command {
        TokenCommand::Create { name, role, project } => {
            let token = catalogue.create_token(TokenRequest { name, role, project }).await?;
            eprintln!(
                "memtrace: created {} token {} in {}; it is shown only this once",
                role.name(),
                token.id,
                data.display()
            );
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

pub async fn copy(from: &Path, to: &Path) -> Result<()> {
    let count = copy_data(from, to).await?;
    eprintln!("memtrace: copied the catalogue and {} to {}", counted(count as u64, "file"), to.display());
    Ok(())
}
