//! The requests that are served. What is advertised, what is dispatched and what a caller needs on
//! the topics, groups and transactional ids that it names all come from one table.

mod acls;
mod cluster;
mod configs;
mod consumer_group;
mod fetch;
mod group_admin;
mod group_offsets;
mod inspection;
mod isolation;
mod list_offsets;
mod membership;
mod metadata;
mod openings;
pub(crate) mod produce;
mod topic_admin;
mod topic_pages;
mod transaction_admin;
mod transactions;
pub(crate) mod versions;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, VersionRange};
use pico_auth::Op;
use pico_metrics::Operation;

use crate::broker::Call;
use crate::error::Fatal;
use crate::wire;

/// A fetch has waited for its room. Any other response has to fit.
fn charged(call: &Call<'_>, key: ApiKey, frame: Bytes) -> Result<Bytes, Fatal> {
    let mut charge = call.accounts.responses.charge();
    match key {
        ApiKey::Fetch => charge.settle(frame.len()),
        _ => charge.try_settle(frame.len()).map_err(Fatal::no_room_to_answer)?,
    }
    Ok(charge.until_sent(frame))
}

/// Every response but one has a field for how long its connection is paused.
macro_rules! throttled {
    (DescribeQuorum, $response:ident, $time_ms:expr) => {{
        let _ = $time_ms;
        $response
    }};
    ($key:ident, $response:ident, $time_ms:expr) => {{
        let time_ms = $time_ms;
        $response.with_throttle_time_ms(time_ms)
    }};
}

macro_rules! serve {
    ($($key:ident($request:ty $(, $max:literal)?) [$($op:ident),*] => $handler:path $(| $may_close:tt)?,)*) => {
        /// Every version that `kafka-protocol` knows of each request, up to any that its row names. Produce is not among them,
        /// since a connection treats it differently.
        const SERVED: &[(ApiKey, VersionRange)] = &[$((ApiKey::$key, VersionRange { $(max: $max,)? ..<$request>::VERSIONS })),*];

        pub(crate) fn needs(key: ApiKey) -> &'static [Op] {
            match key {
                ApiKey::Produce => &[Op::Append, Op::Transact],
                $(ApiKey::$key => &[$(Op::$op),*],)*
                _ => &[],
            }
        }

        pub(crate) async fn answer(key: ApiKey, call: Call<'_>, mut body: Bytes) -> Result<Bytes, Fatal> {
            let Call { correlation_id, version, .. } = call;
            match key {
                $(ApiKey::$key => {
                    let request = wire::decode::<$request>(&mut body, version)?;
                    let response = Box::pin($handler(&call, request)).await $($may_close)?;
                    let response = throttled!($key, response, call.throttle(&response, version));
                    call.count(if key == ApiKey::Fetch { Operation::Follow } else { Operation::Other });
                    charged(&call, key, wire::encode_response(correlation_id, &response, version)?)
                })*
                _ => Err(Fatal::Refused(format!("{key:?} is not served"))),
            }
        }
    };
}

// A handler that is marked with `?` may close the connection instead of answering.
serve! {
    ApiVersions(ApiVersionsRequest) [] => versions::list,
    Metadata(MetadataRequest) [Head] => metadata::metadata | ?,
    DescribeCluster(DescribeClusterRequest) [] => cluster::describe,
    FindCoordinator(FindCoordinatorRequest) [DescribeGroup, Transact] => cluster::find_coordinator | ?,
    InitProducerId(InitProducerIdRequest) [Append, Transact] => transactions::init_producer_id,
    // Later versions are for brokers to send to each other.
    AddPartitionsToTxn(AddPartitionsToTxnRequest, 3) [Transact, Append] => transactions::add_partitions,
    AddOffsetsToTxn(AddOffsetsToTxnRequest) [Transact, Consume] => transactions::add_group,
    TxnOffsetCommit(TxnOffsetCommitRequest) [Transact, Consume, Read] => transactions::commit_offsets,
    EndTxn(EndTxnRequest) [Transact] => transactions::end,
    DescribeTransactions(DescribeTransactionsRequest) [Transact, Head] => transaction_admin::describe,
    ListTransactions(ListTransactionsRequest) [Transact] => transaction_admin::list,
    Fetch(FetchRequest) [Read] => fetch::fetch,
    ListOffsets(ListOffsetsRequest) [Head] => list_offsets::list,
    OffsetForLeaderEpoch(OffsetForLeaderEpochRequest) [Head] => list_offsets::for_leader_epoch,
    CreateTopics(CreateTopicsRequest) [Create] => topic_admin::create,
    DeleteTopics(DeleteTopicsRequest) [Delete] => topic_admin::delete,
    CreatePartitions(CreatePartitionsRequest) [Create] => topic_admin::grow,
    DeleteRecords(DeleteRecordsRequest) [Trim] => topic_admin::trim,
    DescribeConfigs(DescribeConfigsRequest) [Head] => configs::describe,
    AlterConfigs(AlterConfigsRequest) [Create] => configs::replace,
    IncrementalAlterConfigs(IncrementalAlterConfigsRequest) [Create] => configs::alter,
    JoinGroup(JoinGroupRequest) [Consume, Read] => membership::join,
    SyncGroup(SyncGroupRequest) [Consume] => membership::sync,
    Heartbeat(HeartbeatRequest) [Consume] => membership::heartbeat,
    LeaveGroup(LeaveGroupRequest) [Consume] => membership::leave,
    OffsetCommit(OffsetCommitRequest) [Consume, Read] => group_offsets::commit,
    OffsetFetch(OffsetFetchRequest) [DescribeGroup, Read] => group_offsets::fetch,
    OffsetDelete(OffsetDeleteRequest) [DeleteGroup, Read] => group_offsets::delete,
    DescribeGroups(DescribeGroupsRequest) [DescribeGroup] => group_admin::describe,
    ListGroups(ListGroupsRequest) [DescribeGroup] => group_admin::list,
    DeleteGroups(DeleteGroupsRequest) [DeleteGroup] => group_admin::delete,
    ConsumerGroupHeartbeat(ConsumerGroupHeartbeatRequest) [Consume, Read] => consumer_group::heartbeat,
    ConsumerGroupDescribe(ConsumerGroupDescribeRequest) [DescribeGroup] => consumer_group::describe,
    DescribeTopicPartitions(DescribeTopicPartitionsRequest) [Head] => topic_pages::describe | ?,
    DescribeLogDirs(DescribeLogDirsRequest) [Head] => inspection::log_dirs,
    DescribeProducers(DescribeProducersRequest) [Read] => inspection::producers,
    ListPartitionReassignments(ListPartitionReassignmentsRequest) [Head] => inspection::reassignments,
    ElectLeaders(ElectLeadersRequest) [Head] => inspection::elect_leaders,
    DescribeQuorum(DescribeQuorumRequest) [] => cluster::describe_quorum,
    DescribeAcls(DescribeAclsRequest) [] => acls::describe,
    CreateAcls(CreateAclsRequest) [] => acls::create,
    DeleteAcls(DeleteAclsRequest) [] => acls::delete,
}
