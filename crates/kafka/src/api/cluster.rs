//! What concerns the cluster and no topic: its brokers, coordinators and producer ids.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use pico_auth::Kind;
use pico_cluster::{Route, State};

use crate::broker::Call;
use crate::error::{Failure, Fatal, code, status, text};
use crate::topics::Endpoint;

const ENDPOINTS_OF_BROKERS: i8 = 1;
const KEY_OF_GROUP: i8 = 0;
const KEY_OF_TRANSACTION: i8 = 1;

pub(super) fn cluster_id(cluster: &State) -> StrBytes {
    cluster.id.map(text).unwrap_or_default()
}

/// A node that is cut off from the database would go on naming itself. Closing sends its clients
/// to another.
pub(super) fn check_current(call: &Call<'_>) -> Result<(), Fatal> {
    match call.engine.coordinator().check_current() {
        Err(_) if call.engine.cluster().has_successor(call.engine.epoch()) => {
            Err(Fatal::Ended("this node may have been fenced"))
        }
        _ => Ok(()),
    }
}

/// Any node can create and delete topics, so each names itself.
pub(super) fn controller(call: &Call<'_>, cluster: &State) -> BrokerId {
    Endpoint::of(cluster, call.engine.epoch()).map_or(BrokerId(-1), |endpoint| endpoint.id)
}

pub(super) async fn describe(
    call: &Call<'_>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    if request.endpoint_type != ENDPOINTS_OF_BROKERS {
        return DescribeClusterResponse::default()
            .with_error_code(Code::MismatchedEndpointType.code())
            .with_error_message(Some("this is a broker, and there are no controllers".into()));
    }
    let cluster = call.engine.cluster();
    let broker = |(_, Endpoint { id, host, port })| {
        DescribeClusterBroker::default().with_broker_id(id).with_host(host).with_port(port)
    };
    DescribeClusterResponse::default()
        .with_cluster_id(cluster_id(&cluster))
        .with_controller_id(controller(call, &cluster))
        .with_brokers(Endpoint::all(&cluster).map(broker).collect())
}

pub(super) async fn find_coordinator(
    call: &Call<'_>,
    request: FindCoordinatorRequest,
) -> Result<FindCoordinatorResponse, Fatal> {
    check_current(call)?;
    let cluster = call.engine.cluster();
    let find = |key: StrBytes| {
        let endpoint = match (request.key_type, cluster.route_key(&key)) {
            (KEY_OF_GROUP, Route::To { owner, .. }) => {
                call.check(Kind::Group, &key).map(|()| Endpoint::of(&cluster, owner))
            }
            (KEY_OF_GROUP, Route::Wait) => call.check(Kind::Group, &key).map(|()| None),
            (KEY_OF_TRANSACTION, _) => Err(Failure::no_transactions()),
            _ => Err(Failure::new(Code::InvalidRequest, "only consumer groups have coordinators")),
        };
        let moving =
            || Failure::new(Code::CoordinatorNotAvailable, "the group has no coordinator just now");
        let endpoint = endpoint.and_then(|endpoint| endpoint.ok_or_else(moving));
        let (code, message) = status(&endpoint);
        let Endpoint { id, host, port } =
            endpoint.unwrap_or(Endpoint { id: BrokerId(-1), host: StrBytes::new(), port: -1 });
        let coordinator =
            Coordinator::default().with_key(key).with_error_code(code).with_error_message(message);
        coordinator.with_node_id(id).with_host(host).with_port(port)
    };
    let response = FindCoordinatorResponse::default();
    if call.version >= 4 {
        return Ok(
            response.with_coordinators(request.coordinator_keys.into_iter().map(find).collect())
        );
    }
    let Coordinator { node_id, host, port, error_code, error_message, .. } = find(request.key);
    let response = response.with_error_code(error_code).with_error_message(error_message);
    Ok(response.with_node_id(node_id).with_host(host).with_port(port))
}

/// Every call gets a new id, as in Kafka. An idempotent producer raises its epoch by itself.
pub(super) async fn init_producer_id(
    call: &Call<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let minted = match request.transactional_id.filter(|id| !id.is_empty()) {
        Some(_) => Err(Failure::no_transactions()),
        None if !call.needs.iter().all(|&op| call.caller.may(op, None)) => {
            Err(Failure::new(Code::ClusterAuthorizationFailed, "the token may append to no topic"))
        }
        None => Ok((call.engine.coordinator().mint() as i64, 0)),
    };
    let response = InitProducerIdResponse::default().with_error_code(code(&minted));
    let (id, epoch) = minted.unwrap_or((-1, -1));
    response.with_producer_id(ProducerId(id)).with_producer_epoch(epoch)
}
