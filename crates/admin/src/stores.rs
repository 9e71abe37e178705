//! Whether a node can use its stores, and answering without the database when it cannot.

use std::time::Duration;

use pico_auth::Op;
use pico_engine::{Error, ErrorKind};
use pico_serve::{ApiError, Response};
use serde_json::json;
use tokio::time::sleep;

use crate::call::{Call, ok};
use crate::nodes::other_node;

/// How often a read of the database looks whether that is known to be down.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) async fn of_node(call: &Call<'_>) -> Result<Response, ApiError> {
    if let Some(node) = other_node(call)? {
        return Ok(call.pass_to(node).await?);
    }
    // A cause can name hosts and buckets.
    let may_see_causes = call.caller.may(Op::ClusterRead, None);
    let stores = call.engine.operator().probe_stores().await.map(|(store, cause)| {
        let is_failing = cause.is_some();
        json!({ "store": store, "failing": is_failing, "cause": cause.filter(|_| may_see_causes) })
    });
    ok(&json!({ "stores": stores }))
}

impl Call<'_> {
    /// Whether this node can follow the command log. If not, its view of the cluster may be old.
    pub(crate) fn is_current(&self) -> bool {
        self.engine.operator().database_outage().is_none()
    }

    /// The result of a read of the metadata database, or `None` if that is away.
    pub(crate) async fn if_known<T>(
        &self,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<Option<T>, Error> {
        let outage = async {
            sleep(LOOK_INTERVAL).await;
            while self.is_current() {
                sleep(LOOK_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            outcome = read => match outcome {
                Err(error) if error.kind() == ErrorKind::Transient => Ok(None),
                outcome => outcome.map(Some),
            },
            () = outage => Ok(None),
        }
    }
}
