//! `memtrace token`, which works on a server's catalogue and so needs no token itself.

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use memtrace_client::say;
use memtrace_model::names::printable;
use memtrace_model::team::{Role, TokenRequest};

use crate::storage::{OldSchema, StorageLocation};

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

pub async fn run(command: TokenCommand, storage: &StorageLocation) -> Result<()> {
    // The first token may be created before the server has ever run.
    if !matches!(command, TokenCommand::Create { .. }) {
        storage.check_exists()?;
    }
    let catalogue = storage.open_catalogue(OldSchema::Keep).await;
    let tokens = catalogue.with_context(|| format!("cannot use {storage}"))?.tokens;
    match command {
        TokenCommand::Create { name, role, project } => {
            let token = tokens.create(TokenRequest { name, role, project }).await?;
            say(&format!("created {} token {} in {storage}; it is shown only this once", role.name(), token.id));
            println!("{}", token.secret.unwrap_or_default());
        }
        TokenCommand::List => {
            print_row("ID", "ROLE", "PROJECT", "CREATED", "NAME");
            for token in tokens.list().await? {
                let project = token.project.as_deref().unwrap_or("(all)");
                print_row(&token.id, token.role.name(), project, &token.created_at, &token.name);
            }
        }
        TokenCommand::Revoke { id } => {
            ensure!(tokens.revoke(&id).await?, "there is no token {id:?}; `memtrace token list` has the ids");
        }
    }
    Ok(())
}

fn print_row(id: &str, role: &str, project: &str, created: &str, name: &str) {
    println!("{}", printable(&format!("{id:<9} {role:<7} {project:<16} {created:<21} {name}")));
}
