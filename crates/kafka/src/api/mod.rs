//! The requests that are served. What is advertised and what is dispatched come from one table.

mod cluster;
mod configs;
mod fetch;
mod group_admin;
mod group_offsets;
mod list_offsets;
mod membership;
mod metadata;
pub(crate) mod produce;
mod topic_admin;
pub(crate) mod versions;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, VersionRange};

use crate::broker::Call;
use crate::error::Fatal;
use crate::wire;

macro_rules! serve {
    ($($key:ident($request:ty) => $handler:path $(| $may_close:tt)?,)*) => {
        /// Every version that `kafka-protocol` knows of each request. Produce is not among them,
        /// since a connection treats it differently.
        const SERVED: &[(ApiKey, VersionRange)] = &[$((ApiKey::$key, <$request>::VERSIONS)),*];

        pub(crate) async fn answer(key: ApiKey, call: Call<'_>, mut body: Bytes) -> Result<Bytes, Fatal> {
            let Call { correlation_id, version, .. } = call;
            match key {
                $(ApiKey::$key => {
                    let request = wire::decode::<$request>(&mut body, version)?;
                    let response = Box::pin($handler(&call, request)).await $($may_close)?;
                    Ok(call.charge.until_sent(wire::encode_response(correlation_id, &response, version)?))
                })*
                _ => Err(Fatal::Refused(format!("{key:?} is not served"))),
            }
        }
    };
}

// A handler that is marked with `?` may close the connection instead of answering.
serve! {
    ApiVersions(ApiVersionsRequest) => versions::list,
    Metadata(MetadataRequest) => metadata::metadata | ?,
    DescribeCluster(DescribeClusterRequest) => cluster::describe,
    FindCoordinator(FindCoordinatorRequest) => cluster::find_coordinator | ?,
    InitProducerId(InitProducerIdRequest) => cluster::init_producer_id,
    Fetch(FetchRequest) => fetch::fetch,
    ListOffsets(ListOffsetsRequest) => list_offsets::list,
    OffsetForLeaderEpoch(OffsetForLeaderEpochRequest) => list_offsets::for_leader_epoch,
    CreateTopics(CreateTopicsRequest) => topic_admin::create,
    DeleteTopics(DeleteTopicsRequest) => topic_admin::delete,
    CreatePartitions(CreatePartitionsRequest) => topic_admin::grow,
    DeleteRecords(DeleteRecordsRequest) => topic_admin::trim,
    DescribeConfigs(DescribeConfigsRequest) => configs::describe,
    AlterConfigs(AlterConfigsRequest) => configs::replace,
    IncrementalAlterConfigs(IncrementalAlterConfigsRequest) => configs::alter,
    JoinGroup(JoinGroupRequest) => membership::join,
    SyncGroup(SyncGroupRequest) => membership::sync,
    Heartbeat(HeartbeatRequest) => membership::heartbeat,
    LeaveGroup(LeaveGroupRequest) => membership::leave,
    OffsetCommit(OffsetCommitRequest) => group_offsets::commit,
    OffsetFetch(OffsetFetchRequest) => group_offsets::fetch,
    OffsetDelete(OffsetDeleteRequest) => group_offsets::delete,
    DescribeGroups(DescribeGroupsRequest) => group_admin::describe,
    ListGroups(ListGroupsRequest) => group_admin::list,
    DeleteGroups(DeleteGroupsRequest) => group_admin::delete,
}
