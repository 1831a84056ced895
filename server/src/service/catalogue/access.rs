//! Tokens and sessions. Only hashes of their secrets are stored; those are random, so a plain hash will do.

use std::time::Duration;

use anyhow::Result;
use memtrace_model::team::{Token, TokenRequest};
use serde::Serialize;

use super::{Catalogue, Db, now_us, time_text};
use crate::service::{check_name, hash, new_id};

/// `rest` follows the condition that it is not revoked.
fn tokens(db: &Db, rest: &str, values: impl Serialize) -> Result<Vec<Token>> {
    let sql = format!("SELECT id, name, role, project, created_us FROM tokens WHERE NOT revoked {rest}");
    let token =
        |(id, name, role, project, time)| Token { id, name, role, project, created_at: time_text(time), secret: None };
    Ok(db.rows(&sql, values)?.into_iter().map(token).collect())
}

impl Catalogue {
    pub async fn create_token(&self, TokenRequest { name, role, project }: TokenRequest) -> Result<Token> {
        check_name("token", &name)?;
        project.iter().try_for_each(|project| check_name("project", project))?;
        let (id, secret, now) = (new_id()[..8].to_owned(), format!("mt_{}{}", new_id(), new_id()), now_us());
        let sql = "INSERT INTO tokens (id, hash, name, role, project, created_us) VALUES ($1, $2, $3, $4, $5, $6)";
        self.write(move |db| {
            db.execute(sql, (&id, hash(&[&secret]), &name, role.name(), &project, now))?;
            Ok(Token { id, name, role, project, created_at: time_text(now), secret: Some(secret) })
        })
        .await
    }

    pub async fn tokens(&self) -> Result<Vec<Token>> {
        self.read(|db| tokens(db, "ORDER BY created_us", ())).await
    }

    pub async fn has_had_tokens(&self) -> Result<bool> {
        self.read(|db| Ok(db.row::<String>("SELECT id FROM tokens LIMIT 1", ())?.is_some())).await
    }

    /// Returns whether there was one.
    pub async fn revoke_token(&self, id: String) -> Result<bool> {
        self.write(
            move |db| Ok(db.execute("UPDATE tokens SET revoked = TRUE WHERE id = $1 AND NOT revoked", [id])? > 0),
        )
        .await
    }

    pub async fn token_with(&self, secret: &str) -> Result<Option<Token>> {
        let hash = hash(&[secret]);
        self.read(move |db| Ok(tokens(db, "AND hash = $1", [hash])?.pop())).await
    }

    /// Returns its secret.
    pub async fn begin_session(&self, token: String, life: Duration) -> Result<String> {
        self.write(move |db| {
            let (secret, expiry) = (new_id() + &new_id(), now_us() + life.as_micros() as i64);
            db.execute("DELETE FROM sessions WHERE expires_us < $1", [now_us()])?;
            db.execute("INSERT INTO sessions VALUES ($1, $2, $3)", (hash(&[&secret]), token, expiry))?;
            Ok(secret)
        })
        .await
    }

    pub async fn token_of_session(&self, secret: &str) -> Result<Option<Token>> {
        let rest = "AND id = (SELECT token FROM sessions WHERE hash = $1 AND expires_us > $2)";
        let values = (hash(&[secret]), now_us());
        self.read(move |db| Ok(tokens(db, rest, values)?.pop())).await
    }

    pub async fn end_session(&self, secret: &str) -> Result<()> {
        let hash = hash(&[secret]);
        self.change("DELETE FROM sessions WHERE hash = $1", [hash]).await
    }
}
