//! What the caller's own token may do, so that a client need not know the rules of scopes.

use pico_auth::{Kind, Op};
use pico_serve::{ApiError, Response};
use serde_json::json;

use crate::call::{Call, ok};

const OPS: [Op; 20] = [
    Op::Read,
    Op::Head,
    Op::List,
    Op::Create,
    Op::Append,
    Op::Trim,
    Op::Close,
    Op::Delete,
    Op::ListTokens,
    Op::IssueToken,
    Op::RevokeToken,
    Op::Consume,
    Op::DescribeGroup,
    Op::DeleteGroup,
    Op::ClusterRead,
    Op::NodeRead,
    Op::TransferStream,
    Op::UpdateNodeSlots,
    Op::Backup,
    Op::Transact,
];

/// Nothing is looked up, so the reply says nothing of whether the name exists.
pub(crate) async fn get(call: &Call<'_>) -> Result<Response, ApiError> {
    let (caller, name) = (&call.caller, call.query("name"));
    let name = name.as_deref();
    let may_all = |op: &Op| match op.kind() {
        Kind::Admin => caller.may(*op, None),
        Kind::Stream => caller.check_all(*op, name.unwrap_or("/")).is_ok(),
        _ => caller.check_all(*op, name.unwrap_or_default()).is_ok(),
    };
    ok(&json!({
        "token": caller.token().map(|token| &token.id),
        "ops": Vec::from_iter(OPS.into_iter().filter(|&op| caller.may(op, name))),
        "opsOnAll": Vec::from_iter(OPS.into_iter().filter(may_all)),
    }))
}
