//! Every route of the admin listener that needs a token.

use futures_util::future::BoxFuture;
use pico_serve::{ApiError, Response, Route, routes};

use crate::call::Call;
use crate::{
    backups, check, groups, history, lag, metrics, nodes, overview, partitions, records, rights,
    stores, subscriptions, tokens, topics, transactions, transfers, trims,
};

pub(crate) type Handler = for<'a> fn(&'a Call<'a>) -> BoxFuture<'a, Result<Response, ApiError>>;

pub(crate) const ROUTES: &[Route<Handler>] = routes! {
    GET "/metrics" [NodeRead] => metrics::own,
    GET "/admin/check" [ClusterRead] => check::respond,
    GET "/admin/cluster" [ClusterRead] => nodes::cluster,
    GET "/admin/overview" [ClusterRead] => overview::get,
    POST "/admin/backups" [Backup] => backups::begin,
    GET "/admin/backups/{backup}/file" [Backup] => backups::file,
    DELETE "/admin/backups/{backup}" [Backup] => backups::end,
    GET "/admin/nodes" [NodeRead] => nodes::list,
    GET "/admin/nodes/{node}" [NodeRead] => nodes::get,
    GET "/admin/nodes/{node}/metrics" [NodeRead] => metrics::of_node,
    POST "/admin/nodes/{node}" [UpdateNodeSlots] => nodes::set_slots,
    POST "/admin/nodes/{node}/drain" [UpdateNodeSlots] => nodes::drain,
    POST "/admin/nodes/{node}/dismiss" [UpdateNodeSlots] => nodes::dismiss,
    GET "/admin/nodes/{node}/stores" [NodeRead] => stores::of_node,
    GET "/admin/history" [NodeRead] => history::list,
    GET "/admin/transfers" [ClusterRead] => transfers::list,
    POST "/admin/transfers" [TransferStream] => transfers::begin,
    POST "/admin/transfer" [TransferStream] => transfers::begin,
    GET "/admin/usage" [List] => topics::usage,
    GET "/admin/topics" [List] => topics::list,
    POST "/admin/topics" [Create] => topics::create,
    GET "/admin/topics/{topic}" [Head] => topics::get,
    PATCH "/admin/topics/{topic}" [Create] => topics::alter,
    DELETE "/admin/topics/{topic}" [Delete] => topics::delete,
    POST "/admin/topics/{topic}/records" [Append] => records::append_by_key,
    GET "/admin/topics/{topic}/partitions" [Head] => partitions::list,
    GET "/admin/topics/{topic}/partitions/{index}" [Head] => partitions::get,
    GET "/admin/topics/{topic}/partitions/{index}/bounds" [Head] => partitions::get_bounds,
    GET "/admin/topics/{topic}/partitions/{index}/trim" [Trim] => trims::preview,
    POST "/admin/topics/{topic}/partitions/{index}/trim" [Trim] => trims::trim,
    GET "/admin/topics/{topic}/partitions/{index}/records" [Read] => records::list,
    POST "/admin/topics/{topic}/partitions/{index}/records" [Append] => records::append,
    GET "/admin/topics/{topic}/partitions/{index}/records/{offset}" [Read] => records::get,
    GET "/admin/streams/{*name}" [Head] => partitions::get,
    GET "/admin/groups" [DescribeGroup] => groups::list,
    GET "/admin/groups/{group}" [DescribeGroup] => groups::get,
    DELETE "/admin/groups/{group}" [DeleteGroup] => groups::delete,
    GET "/admin/groups/{group}/members" [DescribeGroup] => groups::members,
    GET "/admin/groups/{group}/offsets" [DescribeGroup] => lag::offsets,
    DELETE "/admin/groups/{group}/offsets" [DeleteGroup] => groups::delete_offsets,
    POST "/admin/groups/{group}/offsets/reset" [Consume] => groups::reset,
    GET "/admin/subscriptions" [Read] => subscriptions::list,
    DELETE "/admin/subscriptions/{*subscription}" [Read] => subscriptions::delete,
    POST "/admin/seeks" [Read] => subscriptions::seek,
    POST "/admin/redrives" [Read] => subscriptions::redrive,
    POST "/admin/webhook-keys" [Backup] => subscriptions::rotate_key,
    GET "/admin/transactions" [Transact | ClusterRead] => transactions::list,
    POST "/admin/transactions/{transaction}/abort" [Transact] => transactions::abort,
    // Any token that grants anything has one of these.
    GET "/admin/rights" [
        Head | DescribeGroup | Transact | ListTokens | IssueToken | RevokeToken
        | ClusterRead | NodeRead | TransferStream | UpdateNodeSlots | Backup
    ] => rights::get,
    GET "/admin/tokens" [ListTokens] => tokens::list,
    POST "/admin/tokens" [IssueToken] => tokens::issue,
    DELETE "/admin/tokens/{*token}" [RevokeToken] => tokens::revoke,
};

/// The method and the pattern of each.
pub fn admin_routes() -> impl Iterator<Item = (&'static str, &'static str)> {
    ROUTES.iter().map(|route| (route.method, route.pattern))
}
