//! What a node asks of a server before it relies on it.

use std::time::Duration;

use super::{Failure, Pool, PostgresUrl};
use crate::MetaError;

impl PostgresUrl {
    /// Proves that the server takes writes and keeps what it commits.
    pub async fn check_server(&self) -> Result<(), MetaError> {
        let sql = "SELECT current_setting('fsync'), current_setting('synchronous_standby_names'),
                          current_setting('server_encoding'),
                          (SELECT rolname::text FROM pg_namespace JOIN pg_roles r ON r.oid = nspowner
                           WHERE nspname = 'pico' AND NOT rolsuper AND current_setting('is_superuser') = 'on'),
                          concat(current_setting('neon.tenant_id', true), current_setting('neon.timeline_id', true)) <> ''";
        if self.tls.trusts_every_public_certificate() {
            tracing::warn!(
                "{self} has sslmode=verify-ca and no sslrootcert of its own, so it trusts any certificate \
                 from any public authority; name the server's authority with sslrootcert, or use verify-full"
            );
        }
        let settings = async {
            Pool::new(self, 1, Duration::from_secs(10)).connect().await?.query(sql, &[]).await
        }
        .await;
        let settings = settings.map_err(|Failure { text, .. }| {
            MetaError::Unusable(
                match self.servers.len() == 1 && text.contains("does not allow writes") {
                    true => format!("{self} is a standby, or is read-only; name the primary"),
                    false => format!("cannot use {text}"),
                },
            )
        })?;
        // Neon keeps no data on the server's own disk: a commit waits for a quorum of its WAL service.
        let is_neon: bool = settings[0].get(4);
        if settings[0].get::<_, &str>(0) != "on" && !self.allow_unsafe && !is_neon {
            return Err(MetaError::Unusable(format!(
                "{self} runs with fsync=off, so a crash can lose what it has committed; \
                 turn that on, or add allowUnsafe=true to the URL"
            )));
        }
        let encoding: &str = settings[0].get(2);
        if !["UTF8", "SQL_ASCII"].contains(&encoding) {
            return Err(MetaError::Unusable(format!(
                "{self} has the encoding {encoding}, which cannot hold every stream's name; use a UTF8 database"
            )));
        }
        if let Some(owner) = settings[0].get::<_, Option<&str>>(3) {
            return Err(MetaError::Unusable(format!(
                "{self} names a superuser, whose rights the triggers of the schema pico would have; \
                 connect as that schema's owner, {owner:?}"
            )));
        }
        if settings[0].get::<_, &str>(1).is_empty() {
            tracing::warn!(
                "{self} has no synchronous standby: what it holds is as safe as its own disk"
            );
        }
        Ok(())
    }
}
